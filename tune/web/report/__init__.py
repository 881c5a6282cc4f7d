"""One self-contained web page on a study's result."""

from tune.web.report.page import write_report

__all__ = ["write_report"]
