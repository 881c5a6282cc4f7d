"""The study file: its schema, how it is loaded and merged, its space, tasks and rules."""
