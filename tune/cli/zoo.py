"""The command that reads RL Zoo's settings."""

from pathlib import Path
from typing import Annotated

import typer

from tune.cli.options import Command
from tune.cli.output import say


def import_zoo(
    file: Annotated[Path, typer.Argument(help="One of RL Zoo's hyperparameter files, such as ppo.yml.")],
    env: Annotated[str, typer.Option(metavar="ID", help="The env whose entry to take: an id, or module:Id.")],
    algo: Annotated[str, typer.Option(metavar="NAME", help="The algorithm that the file is for.")],
    search: Annotated[
        bool, typer.Option("--search", help="Search the shipped space, with the entry as the first trial.")
    ] = False,
) -> None:
    """Print a study file made from an entry of RL Zoo's."""
    from tune.config.compat.zoo.from_zoo import import_entry

    imported = import_entry(file, env, algo, search)
    for note in imported.notes:
        say(note)
    print(imported.as_yaml(), end="")


COMMANDS: list[Command] = [import_zoo]
