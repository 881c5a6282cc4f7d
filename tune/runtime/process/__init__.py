"""The processes behind every job: caller ── fork server ── supervisor ── child ── env processes."""
