"""Everything that acts on a study: submitting it, workers, and their processes."""
