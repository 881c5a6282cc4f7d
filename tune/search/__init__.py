"""The search: study life cycle, workers, pruning and confirmation. Never imports torch."""
