"""The command that trains one config into a run folder."""

import contextlib
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tune.api.arguments import MAX_SEED
from tune.cli.agents import evaluate, onnx, record
from tune.cli.options import AsJson, Command, Overrides
from tune.cli.output import say, show, show_json, table
from tune.core.api_results import TrainResult
from tune.core.machine import heeded_stop_signals

if TYPE_CHECKING:
    from tune.api.training import Training
    from tune.storage.folders.folder_plan import PlannedRun

# Launchers such as `timeout` and `uv run` can deliver one Ctrl-C twice.
SECOND_CTRL_C_SECONDS = 0.5


def train(
    file: Annotated[
        str, typer.Argument(help="A config without distributions, such as an export, or a run folder.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: the next free runs/ALGO_N.")
    ] = None,
    seed: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            max=MAX_SEED,
            metavar="N",
            help="The training seed. Repeat it to train several, each into DIR/seed_N.",
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Seeds to train at once. Default: one per core.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run folder given as FILE, or as --out.")
    ] = False,
    more: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Train the finished run folder's last agent for N further steps."
        ),
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write TensorBoard logs to DIR/tensorboard.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train one config into a run folder."""
    from tune.api.training import planned_training, result_of
    from tune.cli.train_progress import following_runs

    signals = _StopSignals()
    with planned_training(
        file, out, seed or [], workers, resume, tensorboard, overrides or [], more
    ) as training:
        for plan in training.plans:
            if plan not in training.unfinished:
                say(f"{plan.folder} has already finished.")
        with signals.handled(), following_runs(training.unfinished) as follow:
            training.run(follow, signals.stop)
    outcomes = {plan: ended.outcome for plan, ended in training.endings.items()}
    if signals.first and "interrupted" in outcomes.values():
        _explain_stop(training, several_into=out if len(outcomes) > 1 else None)
        raise typer.Exit(128 + signals.first)
    results = {plan: result_of(plan) for plan, outcome in outcomes.items() if outcome == "completed"}
    if results and as_json:
        documents = [
            {key: value for key, value in vars(result).items() if value is not None}
            for result in results.values()
        ]
        show_json(documents if len(outcomes) > 1 or "task" in documents[0] else documents[0])
    elif results:
        _show_results(results)
    training.require_success()


class _StopSignals:
    """The first sets `stop`. A second Ctrl-C interrupts the block."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.first = 0
        self._first_at = 0.0

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as restore:
            for number in heeded_stop_signals():
                restore.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    def _handle(self, number: int, _: object) -> None:
        if not self.first:
            self.first, self._first_at = number, time.monotonic()
            self.stop.set()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > SECOND_CTRL_C_SECONDS:
            raise KeyboardInterrupt


def _show_results(results: dict["PlannedRun", TrainResult]) -> None:
    from tune.api.training import is_script
    from tune.storage.folders.tasks_folder import aggregate_line

    settings = next(iter(results)).config.evaluation
    rows = []
    for plan, result in results.items():
        score, cost = f"{settings.objective.as_score(result.cost):.6g}", f"{result.cost:.6g}"
        rows.append([result.out, plan.config.seed, f"{result.timesteps:,}", score, cost])
    show(table(["run", "seed", "steps", f"{settings.score} {settings.metric.name}", "cost"], rows))
    whole = list(dict.fromkeys(plan.folder.parent if plan.task else plan.folder for plan in results))
    for folder in whole:
        scores = {
            plan.task: settings.objective.as_score(result.cost)
            for plan, result in results.items()
            if plan.folder.parent == folder
        }
        if line := aggregate_line(folder, scores):
            show(line)
    if not is_script(next(iter(results))):
        first = shlex.quote(next(iter(results.values())).out)
        say(f"\nNext:\n  tune evaluate {shlex.join(map(str, whole))}\n  tune record {first}")


def _explain_stop(training: "Training", several_into: Path | None) -> None:
    from tune.api.training import describe_stop

    for plan, ended in training.endings.items():
        stopped = ended.outcome == "interrupted"
        say(describe_stop(plan) if stopped else f"{plan.folder}: {ended.reason or ended.outcome}")
    if several_into:
        say("To go on with every run, repeat this command with --resume.")


COMMANDS: list[Command] = [train, evaluate, record, onnx]
