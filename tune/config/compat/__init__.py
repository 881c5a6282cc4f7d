"""Settings written for other tools: Stable-Baselines 2 and RL Zoo."""
