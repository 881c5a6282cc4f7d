"""Results for a paper: run folders compared by config and task, in tables and figures."""
