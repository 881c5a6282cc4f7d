"""One training run: envs, evaluation and saved agents. Never imports Optuna or SQLAlchemy."""
