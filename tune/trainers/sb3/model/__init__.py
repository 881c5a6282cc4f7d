"""From a config to a model: the algorithm's family, its arguments and their adjustments."""
