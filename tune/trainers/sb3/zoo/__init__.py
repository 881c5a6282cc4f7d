"""Translate between study files and RL Zoo's hyperparameter files, without importing RL Zoo."""
