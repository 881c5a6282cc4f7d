"""What a study file says: its schema, its search space and the algorithm catalogue. No heavy import."""
