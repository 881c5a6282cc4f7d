"""Agents, videos and checkpoints: what is kept, and the store that holds the bytes."""
