"""The command that reads RL Zoo's settings."""

from tune.cli.options import Command

COMMANDS: list[Command] = []
