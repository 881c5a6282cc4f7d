"""What a study has found, read from the ledger: its status, its runs, its export and advice."""
