"""The figures on the winner and on the course of the search. Each is None when there is nothing to draw."""

from collections.abc import Sequence

from tune.storage.trials import Trial
from tune.text import number
from tune.web.report import plotting
from tune.web.report.findings import FAILURES, Findings
from tune.web.report.plotting import Figure, Trace, as_text, axis, dots, figure, rows, thinned

MAX_CURVES = 100  # of each outcome
MAX_POINTS = 500  # of each outcome, in one figure
MAX_FINALISTS = 15


def _spread(scores: Sequence[float], row: int) -> list[tuple[float, float, str]]:
    """Over the height of a row, so that equal scores do not hide each other."""
    return [
        (score, row + 0.6 * ((index + 0.5) / len(scores) - 0.5), number(score))
        for index, score in enumerate(scores)
    ]


def _by_row(findings: Findings, traces: Sequence[Trace], labels: Sequence[str], row_height: int) -> Figure:
    all_equal = len({score for trace in traces for score in trace["x"]}) == 1  # as at a reward ceiling
    x = axis(as_text(findings.status.measure), rangemode="tozero" if all_equal else "normal")
    return figure(traces, x, rows(labels), 90 + row_height * len(labels))


def holdout(findings: Findings) -> Figure | None:
    confirmed = findings.status.confirmed
    if not confirmed or not confirmed.scores:
        return None
    sides = {
        f"trial {confirmed.trial}": confirmed,
        **({"baseline": confirmed.baseline} if confirmed.baseline else {}),
    }
    singles, means, margins = [], [], []
    for row, side in enumerate(sides.values()):
        singles += _spread(side.scores, row)
        if side.mean is not None:
            means.append((side.mean, row, f"mean {number(side.mean)}"))
            margins.append(side.interval[1] - side.mean if side.interval else 0)
    interval = {"error_x": {"array": margins, "color": plotting.INK, "thickness": 2, "width": 8}}
    traces = [
        dots("mean and 95% interval", means, plotting.INK, symbol="square", size=10, opacity=1) | interval,
        dots("one new seed", singles, plotting.WINNER, size=10),
    ]
    return _by_row(findings, traces, list(sides), 80)


def finalists(findings: Findings) -> Figure | None:
    shown = findings.finalists[:MAX_FINALISTS]
    if not shown:
        return None
    labels, searched, reruns = [], [], []
    for row, finalist in enumerate(shown):
        score = findings.score(finalist.trial)
        role = ", the winner" if findings.status.confirmed and finalist.trial is findings.winner else ""
        failed = f" ({finalist.failed} failed)" if finalist.failed else ""
        labels.append(f"trial {finalist.trial.number}{role}{failed}")
        searched.append((score, row, f"{number(score)} in the search"))
        reruns += _spread(finalist.reruns, row)
    confirmed = findings.status.confirmed
    traces = [
        dots("in the search", searched, plotting.INK, symbol="diamond-open", size=15, opacity=1),
        dots("a confirmation run", reruns, plotting.COMPLETED, size=9),
        dots("a holdout run", _spread(confirmed.scores if confirmed else [], 0), plotting.WINNER),
    ]
    return _by_row(findings, traces, labels, 48)


def learning_curves(findings: Findings) -> Figure | None:
    with_curve = [trial for trial in findings.trials if trial.rewards]
    if not with_curve:
        return None
    count = findings.evaluation.count
    # Tasks may train for different lengths, so their aggregate has no one count of steps.
    by_share = findings.study.space.tasks.named
    steps = (100 if by_share else findings.study.space.settings.budget.timesteps) / count

    def lines(name: str, some: Sequence[Trial], color: str, width: float, opacity: float) -> Trace:
        """One trace with gaps, which plotly draws far faster than a trace for each trial."""
        points: list[tuple[float | None, float | None, str]] = []
        for trial in thinned(some, MAX_CURVES):
            for k, reward in enumerate(trial.rewards or [], 1):
                points.append((k * steps, reward, f"{trial.label}: {number(reward)}"))
            points.append((None, None, ""))
        # With markers, since a trial that ended after one evaluation has no line.
        trace = dots(name, points, color, size=2 * width if count <= 50 else 0, opacity=1, line={"width": 0})
        return trace | {"mode": "lines+markers", "opacity": opacity, "line": {"color": color, "width": width}}

    def ended(*outcomes: str | None) -> list[Trial]:
        return [trial for trial in with_curve if trial.outcome in outcomes]

    traces = [
        lines("pruned", ended("pruned"), plotting.MUTED, 1.5, 0.8),
        lines("failed", ended(*FAILURES), plotting.FAILED, 1.5, 0.8),
        lines("interrupted", ended("interrupted"), plotting.INK, 1, 0.4),
        lines("completed", findings.best_first, plotting.COMPLETED, 1.5, 0.45),
        lines("running", ended(None), plotting.RUNNING, 2, 1),
    ]
    if winner := findings.winner:
        traces.append(lines(winner.label, [winner], plotting.WINNER, 3.5, 1))
    x = axis("% of training" if by_share else "training steps", rangemode="tozero")
    return figure(traces, x, axis(as_text(findings.status.measure)), 380)


def progress(findings: Findings, unit: str, unit_seconds: int) -> Figure | None:
    """The best score so far against the CPU time of all the trials that had ended by then."""
    if not findings.best_first:
        return None
    sign, spent = findings.evaluation.metric.sign, 0.0
    completed: list[tuple[float, float, str]] = []
    records: list[tuple[float, float, str]] = []
    for trial in sorted(
        (trial for trial in findings.trials if trial.ended_at), key=lambda trial: trial.ended_at or 0
    ):
        spent += findings.cpu(trial) / unit_seconds
        if trial.outcome == "completed":
            score = findings.score(trial)
            completed.append((spent, score, f"{trial.label}: {number(score)}"))
            if not records or sign * score > sign * records[-1][1]:
                records.append(completed[-1])
    line = {"mode": "lines", "line": {"shape": "hv", "color": plotting.INK, "width": 2}}
    traces = [
        dots("a completed trial", thinned(completed, MAX_POINTS), plotting.COMPLETED),
        dots("best so far", [*records, (spent, *records[-1][1:])], plotting.INK) | line,
    ]
    return figure(
        traces, axis(f"CPU {unit}", rangemode="tozero"), axis(as_text(findings.status.measure)), 300
    )
