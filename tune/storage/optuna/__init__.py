"""Every use of Optuna's tables and private names. pyproject.toml pins the version that these fit."""
