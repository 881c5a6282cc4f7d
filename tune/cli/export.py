"""The command that writes a study's best config and agent."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import tune
from tune.cli.options import Command, Storage, StudyName
from tune.cli.output import say

_IN_ZOO = "Its comments give the command that trains it in RL Zoo."


def export(
    study: StudyName,
    trial: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Default: the confirmed winner, else the best trial."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    format_: Annotated[
        Literal["tune", "zoo"], typer.Option("--format", help="A study file, or an entry for RL Zoo.")
    ] = "tune",
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one of the study's tasks.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write its trained agent, as a run folder.")
    ] = None,
    storage: Storage = None,
) -> None:
    """Write the best config as YAML, and its trained agent."""
    opened = tune.open_study(study, storage)
    # First, so that a config that Zoo cannot express is refused before anything is written.
    if format_ == "zoo":
        _export_config(opened, output, trial, format_, task)
    if model:
        say(f"Wrote the agent of {opened.export_model(model, trial, task)}, to {model}.")
    if format_ == "tune":
        _export_config(opened, output, trial, format_, task)


def _export_config(
    study: "tune.Study",
    output: Path | None,
    trial: int | None,
    format_: Literal["tune", "zoo"],
    task: str | None,
) -> None:
    if output is None:
        print(study.export_text(trial, format_, task), end="")
        return
    then = f"Next: tune train {shlex.quote(str(output))}" if format_ == "tune" else _IN_ZOO
    say(f"Wrote {study.export(output, trial, format_, task)}, to {output}. {then}")


COMMANDS: list[Command] = [export]
