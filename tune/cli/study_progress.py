"""A study's status as text, redrawn in place on a terminal and as plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from tune.cli.output import say, table
from tune.core.findings import repair_lines, warning_lines
from tune.core.text import counted, duration, number, printable
from tune.results.status import Status, WorkerStatus
from tune.results.summary import outcome_counts, result_lines
from tune.storage.workers import why_none_can_run

PLAIN_LINE_SECONDS = 30
MAX_LIVE_WORKERS = 16


def headline(status: Status) -> str:
    done = status.trials_done
    trials = f"{done}/{status.budget} trials" if status.budget else counted(done, "trial")
    parts = [f"{trials} ({outcome_counts(status)})"]
    if status.extra_runs_done or any(worker.phase not in (None, "search") for worker in status.workers):
        parts.append(f"{status.extra_runs_done}/{status.extra_runs} runs on new seeds")
    if status.seconds_left is not None:
        parts.append(f"about {duration(status.seconds_left)} left")
    return f"{printable(status.name)}: {status.state}, {', '.join(parts)}"


def describe(status: Status, max_workers: int | None = None) -> str:
    lines = [headline(status), *map(printable, filter(None, [status.reason, *result_lines(status)]))]
    if max_workers is None:  # A live view has no room for them.
        lines += map(printable, repair_lines(status.repairs) + warning_lines(status.warnings))
    if status.workers:
        headings = ["worker", "host", "trial", "steps", "steps/s", status.metric, "last beat"]
        lines += ["", table(headings, [_worker_row(worker) for worker in status.workers[:max_workers]])]
        if hidden := len(status.workers) - len(status.workers[:max_workers]):
            lines.append(f"and {hidden} more")
    elif not status.finished:
        lines.append("No worker is on it at present.")
    if stuck := why_none_can_run(status.workers):
        lines.append(printable(stuck))
    else:
        lines += [
            printable(f"{w.id} cannot run this study: {w.refusal}") for w in status.workers if w.refusal
        ]
    return "\n".join(lines)


def _worker_row(worker: WorkerStatus) -> list[str | None]:
    doing = (
        "idle"
        if worker.trial is None
        else f"{'' if worker.phase == 'search' else worker.phase} {worker.trial}"
    )
    return [
        worker.id,
        worker.host,
        f"{doing} {worker.task or ''}".strip(),
        None if worker.timesteps is None else f"{worker.timesteps:,}",
        None if worker.steps_per_second is None else f"{worker.steps_per_second:,.0f}",
        None if worker.reward is None else number(worker.reward),
        f"{duration(worker.seconds_since_beat)} ago{', silent' if worker.silent else ''}",
    ]


@contextlib.contextmanager
def following() -> Iterator[Callable[[Status], None]]:
    """Yields a function to call with each fresh status."""
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield lambda status: live.update(Text(describe(status, MAX_LIVE_WORKERS)), refresh=True)


class _PlainLines:
    """A line whenever a run ends, and one now and then with the workers' progress."""

    def __init__(self) -> None:
        self.shown: object = None
        self.shown_at = time.monotonic()

    def __call__(self, status: Status) -> None:
        news = (status.outcomes, status.extra_runs_done)
        overdue = time.monotonic() - self.shown_at > PLAIN_LINE_SECONDS
        if news == self.shown and not overdue:
            return
        best = (
            f", best {status.measure} {number(status.best.reward)} (trial {status.best.trial})"
            if status.best
            else ""
        )
        say(headline(status) + best if news != self.shown else describe(status, len(status.workers)))
        self.shown, self.shown_at = news, time.monotonic()
