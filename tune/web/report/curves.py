"""Learning curves, at the steps that each run recorded."""

import itertools
from collections.abc import Sequence

from tune.core.text import number
from tune.storage.runs import Run
from tune.storage.trials import Trial
from tune.study.tasks import TaskName
from tune.web.report import plotting
from tune.web.report.findings import FAILURES, Findings
from tune.web.report.plotting import Figure, Point, Trace, as_text, axis, dots, figure, lines, thinned

MAX_CURVES, MAX_SMALL_CURVES = 100, 30  # of each outcome, in a wide and in a small figure
MAX_POINTS = 50  # of each curve but the winner's
HOVER_POINTS = 150
_STYLES = {
    "pruned": (("pruned",), plotting.MUTED, 1.5, 0.7),
    "failed": (FAILURES, plotting.FAILED, 1.5, 0.8),
    "interrupted": (("interrupted", "lost"), plotting.INK, 1, 0.4),
    "completed": (("completed",), plotting.COMPLETED, 1.5, 0.6),
}


def curve(label: str, steps: Sequence[int], values: Sequence[float | None]) -> list[Point]:
    return [
        (step, value, f"{as_text(label, 80)}: {number(value)} at step {step:,}")
        for step, value in zip(steps, values, strict=False)
        if value is not None
    ]


def steps_axis() -> dict[str, object]:
    return axis("training steps", rangemode="tozero")


def of_trials(findings: Findings) -> Figure | None:
    """The main figure. With several runs to a trial, each completed trial's aggregate."""
    if findings.study.space.tasks.is_plain:
        return of_runs(findings, None, findings.status.metric)
    count = findings.evaluation.count

    def aggregate(trial: Trial, label: str) -> list[Point]:
        """Tasks may train for different lengths, so their aggregate has no one count of steps."""
        return [
            (100 * mark / count, reward, f"{label}: {number(reward)} at evaluation {mark}")
            for mark, reward in enumerate(trial.rewards or [], 1)
        ]

    others = thinned([trial for trial in findings.best_first if trial is not findings.winner], MAX_CURVES)
    winner = [aggregate(findings.winner, findings.winner_label)] if findings.winner else []
    traces = [
        lines(
            "completed",
            [_shortened(aggregate(trial, trial.label)) for trial in others],
            *_STYLES["completed"][1:],
        ),
        *_winners(findings, winner),
    ]
    drawn = figure(
        traces, axis("% of training", rangemode="tozero"), axis(as_text(findings.status.measure)), 380
    )
    return drawn if drawn["data"] else None


def of_runs(findings: Findings, task: TaskName, metric: str, small: bool = False) -> Figure | None:
    """One task's runs in the trials that have ended, by how the trial ended."""

    def own(trial: Trial) -> list[Run]:
        return [run for run in findings.search_runs[trial.id] if run.task == task and run.rewards]

    def drawn(run: Run, label: str) -> list[Point]:
        return curve(label, findings.steps(run), findings.values_of(run, metric))

    traces, most = [], MAX_SMALL_CURVES if small else MAX_CURVES
    for name, (outcomes, color, width, opacity) in _STYLES.items():
        ended = findings.best_first if name == "completed" else findings.trials
        chosen = [
            run
            for trial in ended
            if trial.outcome in outcomes and trial is not findings.winner
            for run in own(trial)
        ]
        some = [_shortened(drawn(run, run.label(run.trial or 0))) for run in thinned(chosen, most)]
        traces.append(lines(name, list(filter(None, some)), color, width, opacity))
    if findings.winner:
        traces += _winners(findings, [drawn(run, findings.winner_label) for run in own(findings.winner)])
    whole = figure(traces, steps_axis(), axis(as_text(metric)), 240 if small else 380, legend=not small)
    return whole if whole["data"] else None


def _shortened(points: list[Point]) -> list[Point]:
    return [*thinned(points[:-1], MAX_POINTS - 1), *points[-1:]]


def _winners(findings: Findings, curves: Sequence[list[Point]]) -> list[Trace]:
    """plotly names the nearest point, not the nearest line. So unseen points lie all along the winner's."""
    along: list[Point] = []
    for points in curves:
        parts = max(HOVER_POINTS // max(len(points), 1), 1)
        for (x0, y0, hint0), (x1, y1, hint1) in itertools.pairwise(points):
            assert x0 is not None and x1 is not None and y0 is not None and y1 is not None
            for share in (part / parts for part in range(parts)):
                along.append(
                    (x0 + share * (x1 - x0), (1 - share) * y0 + share * y1, hint0 if share < 0.5 else hint1)
                )
        along += points[-1:]
    return [
        lines(findings.winner_label, list(filter(None, curves)), plotting.WINNER, 3.5),
        dots("along the winner", along, plotting.WINNER, size=1, opacity=0) | {"showlegend": False},
    ]
