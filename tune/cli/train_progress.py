"""The progress of `tune train`: a bar for each run on a terminal, and plain lines elsewhere."""

import contextlib
import sys
from collections.abc import Iterator

from rich import progress
from rich.console import Console

from tune.api.training import Follow, progress_lines
from tune.cli.output import say
from tune.core.config import Config
from tune.core.messages import Message, Progress, Resolved
from tune.core.records import Evaluation, RunResult
from tune.core.text import printable
from tune.storage.folders.folder_plan import PlannedRun


@contextlib.contextmanager
def following_runs(plans: list[PlannedRun]) -> Iterator[Follow]:
    """Yields a function to call with each run's plan and each of its messages."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[score]}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        transient=True,
    )
    tasks = {
        plan: bars.add_task(printable(str(plan.folder)), total=_length(plan.config), score="")
        for plan in plans
    }

    def follow(plan: PlannedRun, message: Message) -> None:
        config = plan.config
        # After a hang-up the terminal has gone, and the runs have yet to save their checkpoints.
        with contextlib.suppress(OSError):
            match message:
                case Resolved():  # under `train_seconds`, the steps are known only now
                    bars.update(tasks[plan], total=_length(message.config))
                case Progress(timesteps=timesteps):
                    bars.update(tasks[plan], completed=timesteps, refresh=True)
                case Evaluation():
                    score = f"{config.evaluation.metric.name} {message.score:.6g} ± {message.std:.3g}"
                    bars.update(tasks[plan], score=printable(score), refresh=True)
                case RunResult():
                    bars.update(tasks[plan], visible=False, refresh=True)
            for line in progress_lines(plan, message):
                if bars.disable:
                    say(f"{plan.folder}: {line}")
                else:
                    bars.console.out(printable(f"{plan.folder}: {line}"), highlight=False)

    with contextlib.nullcontext() if bars.disable else bars:
        yield follow


def _length(config: Config) -> int | None:
    """A script may not say how long it runs."""
    return config.budget.timesteps if "timesteps" in config.budget.model_fields_set else None
