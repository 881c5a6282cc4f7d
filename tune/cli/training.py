"""Commands that train one config and use its agent."""

from tune.cli.options import Command

COMMANDS: list[Command] = []
