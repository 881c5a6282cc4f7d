"""Building and vectorising a run's envs."""
