"""`algo: auto`: look at the env, and write the study that suits it. docs/auto.md gives the rules."""
