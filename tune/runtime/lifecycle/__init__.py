"""A study from its submission to its end: what it needs next, and the one module that applies it."""
