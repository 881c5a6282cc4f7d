"""The trainer for a study with `env`: Stable-Baselines3 on Gymnasium envs."""
