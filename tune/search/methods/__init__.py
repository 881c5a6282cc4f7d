"""The statistics of a search: samplers, pruners, finalists and intervals."""
