"""Small, bounded experiments on a config's envs. docs/findings.md tells what each can find."""
