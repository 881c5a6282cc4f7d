"""The progress of `tune train`: a bar for each run on a terminal, and plain lines elsewhere."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rich import progress
from rich.console import Console

from tune.cli.output import say
from tune.protocol.folder_plan import CHECKPOINT, PlannedRun
from tune.protocol.messages import Ended, Evaluated, Message, Notice, Progress, Resolved
from tune.text import printable

log = logging.getLogger("tune")


@contextlib.contextmanager
def following_runs(plans: list[PlannedRun]) -> Iterator[Callable[[Path, Message], None]]:
    """Yields a function to call with each run's folder and each of its messages."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,}/{task.total:,} steps"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[score]}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        # We fork while the bars are up, so there must be no thread, and no stream that draws them.
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        transient=True,
    )
    by_folder = {plan.folder: plan for plan in plans}
    tasks = {
        plan.folder: bars.add_task(printable(str(plan.folder)), total=plan.config.budget.timesteps, score="")
        for plan in plans
    }

    def tell(folder: Path, text: str) -> None:
        if bars.disable:
            say(f"{folder}: {text}")
        else:
            bars.console.out(printable(f"{folder}: {text}"), highlight=False)

    def follow(folder: Path, message: Message) -> None:
        config = by_folder[folder].config
        match message:
            case Resolved(config=resolved):
                verb = "training"
                if by_folder[folder].resuming:
                    verb = "resuming" if (folder / CHECKPOINT).is_file() else "no checkpoint, so restarting"
                tell(
                    folder,
                    f"{verb} {resolved.algo} on {resolved.env.id} for {resolved.budget.timesteps:,} steps "
                    f"(seed {resolved.seed}, {resolved.engine} engine, {resolved.device})",
                )
                for adjustment in message.adjustments:
                    tell(folder, f"adjusted {adjustment}")
            case Progress(timesteps=timesteps):
                bars.update(tasks[folder], completed=min(timesteps, config.budget.timesteps), refresh=True)
            case Evaluated():
                score = f"{config.evaluation.metric.name} {message.reward:.6g} ± {message.std:.3g}"
                bars.update(tasks[folder], score=printable(score), refresh=True)
                if not message.replayed:
                    mark = f"{message.number}/{config.evaluation.count}"
                    tell(folder, f"evaluation {mark} at {message.timesteps:,} steps: {score}")
            case Notice(text=text):
                tell(folder, text)
            case Ended():
                bars.update(tasks[folder], visible=False, refresh=True)
                if message.traceback:
                    log.debug("%s", message.traceback)

    with contextlib.nullcontext() if bars.disable else bars:
        yield follow
