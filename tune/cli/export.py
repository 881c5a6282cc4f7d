"""The command that writes a study's best config and agent."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import tune
from tune.cli.options import Command, Storage, StudyName
from tune.cli.output import say
from tune.core.errors import InputError
from tune.core.text import counted

_NEXT = {
    "tune": "Next: tune train {}",
    "zoo": "Its comments give the command that trains it in RL Zoo.",
    "python": "Next: python {}",
}


def export(
    study: StudyName,
    trial: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Default: the confirmed winner, else the best trial."),
    ] = None,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="The baseline, in place of the winner.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    format_: Annotated[
        Literal["tune", "zoo", "python"],
        typer.Option("--format", help="A study file, an entry for RL Zoo, or a script that needs only SB3."),
    ] = "tune",
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one of the study's tasks.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write its trained agent, as a run folder.")
    ] = None,
    runs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write every holdout and baseline run, as run folders.")
    ] = None,
    storage: Storage = None,
) -> None:
    """Write the best config, its agent, or the holdout runs."""
    opened = tune.open_study(study, storage)

    def write_config() -> None:
        if output:
            which = opened.export(output, trial, format_, task, baseline)
            say(f"Wrote {which}, to {output}. {_NEXT[format_].format(shlex.quote(str(output)))}")
        elif not runs:
            print(opened.export_text(trial, format_, task, baseline), end="")

    if runs and not (output or model) and (trial is not None or baseline or task or format_ != "tune"):
        raise InputError(
            "--runs writes all the runs. --trial, --baseline, --task and --format are for -o and --model."
        )
    if format_ != "tune":  # A config that this format cannot express is refused before anything is written.
        write_config()
    if model:
        say(f"Wrote the agent of {opened.export_model(model, trial, task, baseline)}, to {model}.")
    if runs:
        written = counted(len(opened.export_runs(runs)), "run")
        say(f"Wrote {written} to {runs}. Next: tune report {shlex.quote(str(runs))}")
    if format_ == "tune":
        write_config()


COMMANDS: list[Command] = [export]
