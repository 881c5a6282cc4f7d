"""Pure decisions: what to try, what to stop, who wins, and what comes next."""
