"""Study files, distributions and the algorithm catalogue. Nothing here imports torch or Optuna."""
