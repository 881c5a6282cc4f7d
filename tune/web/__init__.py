"""What a browser shows: the dashboard and the report."""
