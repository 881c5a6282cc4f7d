"""Commands that show a study in a browser, or compare run folders."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import tune
from tune.cli.options import Command, Storage
from tune.cli.output import say, show
from tune.core.errors import InputError

_PAGE = Path("report.html")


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
    """Serve a live page and optuna-dashboard for every study."""
    tune.dashboard(storage, host, port, allow_host or [], allow_edits, no_password, announce=show)


def report(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DIR", help="Run folders, or folders of them, to compare in place of a study."
        ),
    ] = None,
    study: Annotated[str | None, typer.Option("--study", metavar="NAME", help="The study's name.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The page to write. Default: report.html. For run folders, a .md, .csv or .tex gets the table.",
        ),
    ] = None,
    table_format: Annotated[
        Literal["markdown", "csv", "latex"] | None,
        typer.Option("--format", help="Give only the table of the run folders, and no page."),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the figures of the run folders here.")
    ] = None,
    figure_format: Annotated[Literal["svg", "pdf"] | None, typer.Option(help="Default: svg.")] = None,
    score: Annotated[
        Literal["best", "last", "tail", "mean"] | None,
        typer.Option(help="Which evaluations give a run's score. Default: its evaluation.score."),
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="NAME", help="The config's name: one for each DIR.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="TASK=LOW:HIGH", help="A poor and a good score. May be repeated."),
    ] = None,
    storage: Storage = None,
) -> None:
    """Write a web page on a study, or compare run folders."""
    if bool(folders) == (study is not None):
        raise InputError("Give either --study NAME or run folders.")
    if study is not None:
        if table_format or figures or figure_format or score or labels or ranges:
            raise InputError(
                "A study's report takes only -o and --storage. The other options are for run folders."
            )
        tune.open_study(study, storage).report(output := output or _PAGE)
        say(f"Wrote the report on {study} to {output}. Open it in a browser.")
        return
    if figure_format and not figures:
        raise InputError("--figure-format needs --figures FOLDER.")
    made = tune.report(
        folders or [], score=score, labels=labels or [], ranges=dict(map(_range, ranges or []))
    )
    written = [made.write(output or _PAGE, table_format)] if output or not (table_format or figures) else []
    written += made.write_figures(figures, figure_format or "svg") if figures else []
    if not (output and table_format):
        show(made.table(table_format or "markdown").removesuffix("\n"))
    for note in made.notes if table_format == "csv" else ():  # which has no place for them
        say(note)
    for path in written:
        say(f"Wrote {path}.")


def _range(text: str) -> tuple[str, tuple[float, float]]:
    task, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError as error:
        raise InputError(f"--range takes TASK=LOW:HIGH, as in Acrobot-v1=-500:-80, not {text!r}.") from error
    return task, (low, high)


COMMANDS: list[Command] = [dashboard, report]
