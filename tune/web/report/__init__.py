"""One self-contained web page on a study's result."""
