"""The database: its URL, our tables beside Optuna's, transactions and stored files."""
