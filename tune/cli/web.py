"""Commands that show a study in a browser."""

from pathlib import Path
from typing import Annotated

import typer

import tune
from tune.cli.options import Command, Storage, StudyName
from tune.cli.output import say, show


def dashboard(
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. Beyond loopback it needs a password.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes any free port.")] = 8080,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A DNS name that browsers may use for it. May be repeated."),
    ] = None,
    allow_edits: Annotated[
        bool, typer.Option("--allow-edits", help="Let visitors write notes, end trials and delete studies.")
    ] = False,
    no_password: Annotated[
        bool,
        typer.Option(
            "--no-password", help="Listen beyond loopback even if TUNE_DASHBOARD_PASSWORD is not set."
        ),
    ] = False,
    storage: Storage = None,
) -> None:
    """Serve optuna-dashboard for every study in the database."""
    tune.dashboard(storage, host, port, allow_host or [], allow_edits, no_password, announce=show)


def report(
    study: StudyName,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path(
        "report.html"
    ),
    storage: Storage = None,
) -> None:
    """Write one self-contained web page on a study's result."""
    tune.open_study(study, storage).report(output)
    say(f"Wrote the report on {study} to {output}. Open it in a browser.")


COMMANDS: list[Command] = [dashboard, report]
