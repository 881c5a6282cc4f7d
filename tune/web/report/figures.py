"""The figures on the winner and on the course of the search. Each is None when there is nothing to draw."""

from collections.abc import Sequence

from tune.core.objective import Constraint
from tune.core.text import number
from tune.storage.trials import Trial
from tune.web.report import plotting
from tune.web.report.curves import reference_lines
from tune.web.report.findings import Findings, run_measure
from tune.web.report.plotting import (
    Figure,
    Point,
    Trace,
    as_text,
    axis,
    dots,
    figure,
    log_axis,
    rows,
    score_axis,
    thinned,
)

Scored = tuple[float, float, str]
MAX_POINTS = 500  # of each outcome, in one figure
MAX_FINALISTS = 15
_STAIRS = {"mode": "lines", "line": {"shape": "hv", "color": plotting.INK, "width": 2}}


def _spread(scores: Sequence[float], row: int) -> list[Scored]:
    """Over the height of a row, so that equal scores do not hide each other."""
    return [
        (score, row + 0.6 * ((index + 0.5) / len(scores) - 0.5), number(score))
        for index, score in enumerate(scores)
    ]


def _by_row(findings: Findings, traces: Sequence[Trace], labels: Sequence[str], row_height: int) -> Figure:
    x = score_axis(findings.status.measure, traces, "x")
    return figure(traces, x, rows(labels), 90 + row_height * len(labels))


def holdout(findings: Findings) -> Figure | None:
    confirmed = findings.status.confirmed
    if not confirmed or not confirmed.scores:
        return None
    sides = {
        f"trial {confirmed.trial}": confirmed,
        **({"baseline": confirmed.baseline} if confirmed.baseline else {}),
    }
    singles, means, below, above = [], [], [], []
    for row, side in enumerate(sides.values()):
        singles += _spread(side.scores, row)
        if side.mean is not None:
            means.append((side.mean, row, f"mean {number(side.mean)}"))
            low, high = side.interval or (side.mean, side.mean)
            below.append(side.mean - low)
            above.append(high - side.mean)
    interval = {
        "error_x": {"array": above, "arrayminus": below, "color": plotting.INK, "thickness": 2, "width": 8}
    }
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
        role = "<br>the winner" if findings.status.confirmed and finalist.trial is findings.winner else ""
        failed = f"<br>{finalist.failed} failed" if finalist.failed else ""
        labels.append(f"trial {finalist.trial.number}{role}{failed}")
        searched.append((score, row, f"{number(score)} in the search"))
        reruns += _spread(finalist.reruns, row)
    confirmed = findings.status.confirmed
    traces = [
        dots("in the search", searched, plotting.INK, symbol="diamond-open", size=15, opacity=1),
        dots("a confirmation run", reruns, plotting.COMPLETED, size=9),
        dots("a holdout run", _spread(confirmed.scores if confirmed else [], 0), plotting.WINNER),
    ]
    return _by_row(findings, traces, labels, 56)


def progress(findings: Findings, unit: str, unit_seconds: int) -> Figure | None:
    """The best score so far against the CPU time of all the trials that had ended by then."""
    if not findings.best_first:
        return None
    spent, completed = 0.0, []
    for trial in sorted(findings.ended, key=lambda trial: trial.ended_at or 0):
        spent += findings.cpu(trial) / unit_seconds if trial.slot >= 0 else 0  # or it was carried over
        if trial.outcome == "completed":
            completed.append(
                (spent, findings.score(trial), f"{findings.label_of(trial)}: {number(findings.score(trial))}")
            )
    records = _records(completed, findings.evaluation.metric.sign)
    traces = [
        dots("a completed trial", thinned(completed, MAX_POINTS), plotting.COMPLETED),
        dots("best so far", [*records, (spent, *records[-1][1:])], plotting.INK) | _STAIRS,
    ]
    traces += reference_lines(findings.status, None, traces)
    return figure(
        traces, axis(f"CPU {unit}", rangemode="tozero"), score_axis(findings.status.measure, traces), 300
    )


def _records(points: Sequence[Scored], sign: int) -> list[Scored]:
    """Those that score better than every one before them."""
    records = [points[0]]
    for point in points:
        if sign * point[1] > sign * records[-1][1]:
            records.append(point)
    return records


def cost(findings: Findings) -> Figure | None:
    """Each completed trial's score against its own CPU time."""
    timed = sorted((trial for trial in findings.best_first if findings.cpu(trial)), key=findings.cpu)
    if len(timed) < 2:
        return None

    def point(trial: Trial) -> Scored:
        seconds, score = findings.cpu(trial), findings.score(trial)
        return seconds, score, f"{findings.label_of(trial)}: {number(score)} in {number(seconds)} CPU seconds"

    points = [point(trial) for trial in timed]
    front = _records(points, findings.evaluation.metric.sign)
    winner = [point(trial) for trial in timed if trial is findings.winner]
    traces = [
        dots("a completed trial", thinned(points, MAX_POINTS), plotting.COMPLETED),
        dots("none cheaper is better", front, plotting.INK, symbol="circle-open", size=13, opacity=1)
        | _STAIRS
        | {"mode": "lines+markers"},
        star(findings, winner),
    ]
    x = log_axis(points[0][0], points[-1][0], "log_uniform", "CPU seconds of the trial")
    return figure(traces, x, score_axis(findings.status.measure, traces), 320)


def star(findings: Findings, points: Sequence[Point]) -> Trace:
    trace = dots(findings.winner_label, points, plotting.WINNER, symbol="star", size=15, opacity=1)
    return trace | {"legendgroup": plotting.WINNERS}


def constraint(findings: Findings, bounds: Constraint) -> Figure | None:
    """Each run that trained to its end, at its best evaluation within the constraints, or else its nearest."""
    evaluation, tasks, name = findings.evaluation, findings.study.space.tasks, bounds.metric.name
    groups: dict[str, list[Point]] = {"completed": [], "infeasible": [], "winner": []}
    for trial in findings.trials:
        for run in findings.search_runs[trial.id]:
            if run.outcome not in groups or not run.rewards:
                continue
            index = evaluation.objective.best_index(run.rewards, run.violations)
            reward, value = run.rewards[index], findings.values_of(run, name)[index]
            if value is not None:
                hint = f"{as_text(run.label(trial.number))}: {number(reward)}, at {number(value)}"
                group = "winner" if trial is findings.winner else str(run.outcome)
                groups[group].append((value, tasks.scaled(run.task, reward), hint))
    traces = [
        dots("outside a constraint", thinned(groups["infeasible"], MAX_POINTS), plotting.FAILED, symbol="x"),
        dots("within them", thinned(groups["completed"], MAX_POINTS), plotting.COMPLETED),
        star(findings, groups["winner"]),
    ]
    line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": plotting.INK, "dash": "dash"},
    }
    limits = [line | {"x0": bound, "x1": bound} for bound in (bounds.min, bounds.max) if bound is not None]
    drawn = figure(
        traces, axis(as_text(name)), score_axis(run_measure(findings.study), traces), 320, shapes=limits
    )
    return drawn if drawn["data"] else None
