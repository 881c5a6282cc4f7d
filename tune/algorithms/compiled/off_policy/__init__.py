"""The algorithms that learn from a replay buffer."""
