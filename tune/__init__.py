"""Hyperparameter search for reinforcement learning."""
