"""Commands that show studies, trials and runs."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import tune
from tune.cli.options import AsJson, Command, Storage, StudyName
from tune.cli.output import say, show, show_csv, show_json, table
from tune.core.errors import InputError, nearest
from tune.core.text import number

if TYPE_CHECKING:
    from tune.results.listing import Trial

ListFormat = Annotated[Literal["table", "csv", "json"], typer.Option("--format")]


def list_(as_json: AsJson = False, storage: Storage = None) -> None:
    """List the studies in the database."""
    found = [study.status() for study in tune.list_studies(storage)]
    if as_json:
        show_json([dataclasses.asdict(status) for status in found])
    elif not found:
        say("No studies yet. Try: tune start --study ppo-lstm")
    else:
        rows = [
            [
                status.name,
                status.state,
                f"{status.trials_done}/{status.budget}" if status.budget else status.trials_done,
                status.best and f"{status.measure} {number(status.best.reward)}",
                _short(status.confirmed and status.confirmed.mean),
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
    from tune.cli.study_progress import describe, following

    opened = tune.open_study(study, storage)
    if follow:
        with following() as progress:
            opened.wait(progress)
    if as_json:
        show_json(dataclasses.asdict(opened.status()))
    else:
        show(describe(opened.status()))


def trials(
    study: StudyName,
    output_format: ListFormat = "table",
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The cost, a recorded metric or a parameter, lowest first. -NAME reverses it.",
        ),
    ] = None,
    storage: Storage = None,
) -> None:
    """List a study's trials."""
    opened = tune.open_study(study, storage)
    found, status = opened.trials(configs=output_format == "json"), opened.status()
    found = found if sort is None else _sorted(found, sort)
    if output_format == "json":
        show_json([vars(trial) for trial in found])
        return
    tasks = list(dict.fromkeys(name for trial in found for name in trial.tasks))
    recorded = list(dict.fromkeys(name for trial in found for name in trial.recorded))
    if output_format == "csv":
        _show_trials_as_csv(found, tasks, recorded)
        return
    rows = [
        [
            trial.number,
            trial.outcome or trial.state.lower(),
            *map(_short, [*map(trial.tasks.get, tasks)] if tasks else [trial.best_reward]),
            _short(trial.cost),
            *([] if tasks else [len(trial.rewards)]),
            *(_short(trial.recorded.get(name)) for name in recorded),
            _short(trial.timesteps),
            _short(trial.cpu_seconds),
            _reason_or_params(trial),
        ]
        for trial in found
    ]
    scores = [*tasks, "cost"] if tasks else [f"best {status.metric}", "cost", "evaluations"]
    show(table(["trial", "outcome", *scores, *recorded, "steps", "CPU s", "reason or parameters"], rows))


def _reason_or_params(trial: "Trial") -> str:
    """A pruned trial has nothing wrong with it, so its parameters are of interest too."""
    params = " ".join(f"{name}={_short(value)}" for name, value in trial.params.items())
    return f"{trial.reason}: {params}" if trial.outcome == "pruned" else trial.reason or params


def _sorted(found: list["Trial"], by: str) -> list["Trial"]:
    """Trials that have no such value come last."""
    name = by.removeprefix("-")
    values = {
        trial.number: trial.params | trial.tasks | trial.recorded | {"cost": trial.cost} for trial in found
    }
    if found and name not in (known := set().union(*values.values())):
        raise InputError(f"The trials have no {name!r} to sort by. {nearest(name, known)}")
    keys = {
        number: (isinstance(value, str), value)
        for number, own in values.items()
        if (value := own.get(name)) is not None
    }
    ordered = sorted(
        (trial for trial in found if trial.number in keys),
        key=lambda trial: keys[trial.number],
        reverse=by != name,
    )
    return ordered + [trial for trial in found if trial.number not in keys]


def _show_trials_as_csv(found: list["Trial"], tasks: list[str], recorded: list[str]) -> None:
    fields = ["number", "state", "outcome", "reason", "cost", "seed", "timesteps", "cpu_seconds", "worker"]
    names = list(dict.fromkeys(name for trial in found for name in trial.params))
    headings = [*fields, "best_reward", *(f"params.{name}" if name in fields else name for name in names)]
    rows = (
        [
            *(getattr(trial, field) for field in fields),
            trial.best_reward,
            *map(trial.params.get, names),
            *map(trial.tasks.get, tasks),
            *map(trial.recorded.get, recorded),
        ]
        for trial in found
    )
    show_csv(
        [*headings, *(f"tasks.{name}" for name in tasks), *(f"metrics.{name}" for name in recorded)], rows
    )


def runs(study: StudyName, output_format: ListFormat = "table", storage: Storage = None) -> None:
    """List every training of a study, confirmation included."""
    from tune.results.listing import Run

    found = tune.open_study(study, storage).runs()
    if output_format == "json":
        show_json([vars(run) for run in found])
    elif output_format == "csv":
        rows = (
            [json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in vars(run).values()]
            for run in found
        )
        show_csv([field.name for field in dataclasses.fields(Run)], rows)
    else:
        columns: dict[str, list[Any]] = {
            "phase": [run.phase for run in found],
            "trial": [run.trial for run in found],
            "task": [run.task for run in found],
            "seed": [run.seed for run in found],
            "outcome": [run.outcome or "running" for run in found],
            "score": [_short(run.score) for run in found],
            "holdout": [_short(run.holdout_score) for run in found],
            "steps": [f"{run.steps[-1]:,}" if run.steps else None for run in found],
            "CPU s": [_short(run.cpu_seconds) for run in found],
            "reason": [run.reason or "" for run in found],
        }
        if not any(columns["task"]):
            del columns["task"]
        show(table(list(columns), list(zip(*columns.values(), strict=True))))


def _short(value: Any) -> Any:
    return number(value) if isinstance(value, float) else value


COMMANDS: list[Command] = [list_, status, trials, runs]
