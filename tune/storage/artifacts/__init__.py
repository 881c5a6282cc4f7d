"""Agents, videos, checkpoints and studies' files: what is kept, and the stores that hold the bytes."""
