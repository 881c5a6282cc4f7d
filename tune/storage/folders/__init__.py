"""Run folders: their files, their checkpoints, and how one is chosen and found."""
