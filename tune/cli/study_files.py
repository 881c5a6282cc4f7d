"""Commands for writing a study file."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer

import tune
from tune.cli.options import AsJson, Command, Overrides
from tune.cli.output import show, show_json, table
from tune.core.errors import InputError, nearest
from tune.core.findings import repair_lines, warning_lines
from tune.core.text import printable


def init(
    file: Annotated[Path | None, typer.Argument(help="Where to write it. Default: study.yaml.")] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A Gymnasium id, or file.py:callable. Default: an example."),
    ] = None,
    algo: Annotated[
        str, typer.Option(metavar="NAME", help="One algorithm, or auto for those that suit the env.")
    ] = "auto",
    overrides: Overrides = None,
) -> None:
    """Write a commented study file for an env, to read and edit."""
    path = tune.init(file or "study.yaml", env, algo, overrides or [])
    quoted = shlex.quote(str(path))
    show(f"Wrote {path}.\n\nNext:\n  tune check {quoted}\n  tune start --study {quoted}")


def spaces(name: Annotated[str | None, typer.Argument(help="Print this one's file.")] = None) -> None:
    """List the studies that ship with tune."""
    texts = tune.spaces()
    if name is None:
        rows = [[study, text.partition("\n")[0].removeprefix("# ")] for study, text in texts.items()]
        show(table(["study", "what it searches"], rows))
    elif name in texts:
        show(texts[name].rstrip())
    else:
        raise InputError(f"No shipped study is named {name!r}. {nearest(name, texts)}")


def check(
    file: Annotated[str, typer.Argument(help="A study file, or a shipped study.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Validate a study, and try its envs or its script briefly."""
    checked = tune.check(file, overrides or [])
    if as_json:
        show_json(dataclasses.asdict(checked))
        return
    verdict = "is OK, with warnings" if checked.warnings else "is OK"
    show(f"{file} {verdict}: it starts and trains. {printable(checked.objective)}")
    show(
        table(["searched", "from"], list(checked.searched.items()))
        if checked.searched
        else "It searches nothing."
    )
    if checked.references and (references := checked.references.describe("the score")):
        show(references)
    if checked.files:
        show(f"Files that travel with it: {', '.join(checked.files[:20])}")
    for line in repair_lines(checked.repairs):
        show(line)
    for line in warning_lines(checked.warnings):
        show(f"\n{line}")
    if checked.warnings:
        show(
            f"\nTo accept a warning and hide it, write `silence: [{checked.warnings[0]['code']}]` in the study."
        )


def import_zoo(
    file: Annotated[Path, typer.Argument(help="One of RL Zoo's hyperparameter files, such as ppo.yml.")],
    env: Annotated[str, typer.Option(metavar="ID", help="The env whose entry to take: an id, or module:Id.")],
    algo: Annotated[str, typer.Option(metavar="NAME", help="The algorithm that the file is for.")],
    search: Annotated[
        bool, typer.Option("--search", help="Search the shipped space, with the entry as the first trial.")
    ] = False,
) -> None:
    """Print a study file made from an entry of RL Zoo's."""
    print(tune.import_zoo(file, env, algo, search), end="")


COMMANDS: list[Command] = [init, spaces, check, import_zoo]
