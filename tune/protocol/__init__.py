"""What the search and training share: the launcher of children, their messages, and the run folder."""
