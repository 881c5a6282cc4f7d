"""Commands that show studies and trials."""

import csv
import dataclasses
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tune.cli.options import AsJson, Command, Storage, StudyName
from tune.cli.output import say, show, show_json, table
from tune.text import inert, printable

if TYPE_CHECKING:
    from tune.search.results.status import Trial

FOLLOW_SECONDS = 1


def list_(as_json: AsJson = False, storage: Storage = None) -> None:
    """List the studies in the database."""
    from tune.search.results.status import read_status
    from tune.search.results.summary import number
    from tune.storage import studies
    from tune.storage.connecting import open_database

    try:
        with open_database(storage) as db:
            found = [read_status(db, study) for study in studies.list_studies(db)]
    except studies.StudyNotFound as error:
        say(str(error))
        found = []
    if as_json:
        show_json([dataclasses.asdict(status) for status in found])
    elif not found:
        say("No studies yet. Try: tune start --study ppo-lstm")
    else:
        rows = [
            [
                status.name,
                status.state,
                f"{status.trials_done}/{status.budget or '-'}",
                status.best and f"{status.metric} {number(status.best.reward)}",
                None
                if not status.confirmed or status.confirmed.mean is None
                else number(status.confirmed.mean),
            ]
            for status in found
        ]
        show(table(["study", "state", "trials", "best", "confirmed"], rows))


def status(
    study: StudyName,
    as_json: AsJson = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep watching until the study ends.")
    ] = False,
    storage: Storage = None,
) -> None:
    """Show a study's progress, its best result and its workers."""
    from tune.api import studies as api
    from tune.cli.study_progress import describe, following
    from tune.storage.outages import patiently

    opened = api.open_study(study, storage)
    latest = opened.status()
    if follow:
        with following() as progress:
            while not latest.finished:
                progress(latest)
                time.sleep(FOLLOW_SECONDS)
                latest = patiently(opened.status)
    if as_json:
        show_json(dataclasses.asdict(latest))
    else:
        show(describe(latest))


def trials(
    study: StudyName,
    output_format: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    storage: Storage = None,
) -> None:
    """List a study's trials."""
    from tune.api import studies as api

    opened = api.open_study(study, storage)
    found = opened.trials()
    if output_format == "json":
        show_json([vars(trial) for trial in found])
        return
    metric = opened._stored().space.settings.evaluation.metric
    if output_format == "csv":
        _write_csv(found, metric.sign)
    else:
        show(_as_table(found, metric.name, metric.sign))


def _best_reward(trial: "Trial", sign: int) -> float | None:
    return max(trial.rewards, key=lambda reward: sign * reward, default=None)


def _write_csv(found: list["Trial"], sign: int) -> None:
    fields = ["number", "state", "outcome", "reason", "cost", "seed", "timesteps", "cpu_seconds", "worker"]
    names = list(dict.fromkeys(name for trial in found for name in trial.params))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(
        [*fields, "best_reward", *(inert(f"params.{name}" if name in fields else name) for name in names)]
    )
    for trial in found:
        row = [
            *(getattr(trial, field) for field in fields),
            _best_reward(trial, sign),
            *map(trial.params.get, names),
        ]
        writer.writerow([inert(printable(cell)) if isinstance(cell, str) else cell for cell in row])


def _as_table(found: list["Trial"], metric: str, sign: int) -> str:
    from tune.search.results.summary import number

    def short(value: Any) -> Any:
        return number(value) if isinstance(value, float) else value

    rows = [
        [
            trial.number,
            trial.outcome or trial.state.lower(),
            short(_best_reward(trial, sign)),
            short(trial.cost),
            len(trial.rewards),
            short(trial.cpu_seconds),
            trial.reason or " ".join(f"{name}={short(value)}" for name, value in trial.params.items()),
        ]
        for trial in found
    ]
    return table(
        ["trial", "outcome", f"best {metric}", "cost", "evaluations", "CPU s", "reason or parameters"], rows
    )


COMMANDS: list[Command] = [list_, status, trials]
