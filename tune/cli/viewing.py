"""Commands that show a study in a browser."""

from tune.cli.options import Command

COMMANDS: list[Command] = []
