"""Algorithms and faster engines for Stable-Baselines3."""
