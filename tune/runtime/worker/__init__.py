"""A worker: its loop, its attempt at a run, its heartbeat and the agents that it keeps."""
