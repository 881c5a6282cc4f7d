"""One small figure for each searched parameter: the score against its value."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tune.core.objective import bounded
from tune.core.text import number
from tune.storage.trials import Trial
from tune.study.distributions import Choice, Distribution, Range
from tune.web.report import plotting
from tune.web.report.figures import star
from tune.web.report.findings import Findings
from tune.web.report.plotting import Figure, Point, as_text, axis, dots, figure, log_axis, padded, thinned

MAX_POINTS, MAX_POINTS_IN_ALL = 200, 4000  # of each outcome, in one figure and in all of them
TICKS = 4
MAX_TICK_LENGTH = 14


def shown_value(value: Any) -> str:
    """As in a study file, and short, but with enough digits to tell 0.99995 from 1."""
    if isinstance(value, float):
        return f"{1 - float(f'{1 - value:.2g}'):.15g}" if 0.99 < value < 1 else f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class Panel:
    name: str
    figure: Figure
    drawn_by: int  # of the trials that have ended


def panels(findings: Findings, names: Sequence[str]) -> list[Panel]:
    """All on one scale. A parameter that no trial with a score or a failure has drawn has none."""
    scores = {trial.id: findings.score(trial) for trial in findings.best_first} | findings.reached
    low, high = min(scores.values(), default=0.0), max(scores.values(), default=0.0)
    worst = low if findings.evaluation.metric.sign > 0 else high
    margin = 0.08 * (bounded(high) - bounded(low)) or 0.1 * abs(high) or 1
    y = axis(
        as_text(findings.status.measure), showticklabels=bool(scores), range=[low - margin, high + margin]
    )
    pruned = [trial for trial in findings.trials if trial.id in findings.reached]
    ended = [trial.params or {} for trial in findings.ended]
    most = min(MAX_POINTS, MAX_POINTS_IN_ALL // max(len(names), 1))

    def points(some: Sequence[Trial], searched: Distribution) -> list[Point]:
        found: list[Point] = []
        for trial in thinned([trial for trial in some if searched.name in (trial.params or {})], most):
            value, score = (trial.params or {})[searched.name], scores.get(trial.id)
            result = str(trial.outcome).replace("_", " ") if score is None else number(score)
            hint = f"{findings.label_of(trial)}: {result}, at {as_text(shown_value(value))}"
            found.append((_place(searched, value, trial.number), worst if score is None else score, hint))
        return found

    found = []
    for name in names:
        searched = findings.study.space.distributions[name]
        traces = [
            dots("pruned", points(pruned, searched), plotting.MUTED, size=7),
            dots("failed", points(findings.failed, searched), plotting.FAILED, symbol="x"),
            dots("completed", points(findings.best_first, searched), plotting.COMPLETED, size=7),
            star(findings, points(list(filter(None, [findings.winner])), searched)) | {"name": "winner"},
        ]
        drawn = figure(traces, _axis_of(searched), y, 220, legend=False)
        if drawn["data"]:
            found.append(Panel(name, drawn, sum(name in params for params in ended)))
    return found


def _place(distribution: Distribution, value: Any, trial: int) -> float:
    if isinstance(distribution, Range):
        return float(1 - value if distribution.kind == "near_one" else value)
    jitter = trial * 0.618 % 1 - 0.5  # the golden ratio spreads any run of numbers evenly
    return list(distribution.options).index(value) + 0.4 * jitter


def _axis_of(distribution: Distribution) -> dict[str, Any]:
    """It spans the whole range, so that crowding at an edge shows."""
    if isinstance(distribution, Choice):
        labels = [as_text(shown_value(label), MAX_TICK_LENGTH) for label in distribution.options]
        places, span = list(range(len(labels))), [-0.5, len(labels) - 0.5]
        return axis(tickvals=places, ticktext=labels, range=span, ticklabeloverflow="allow")
    low, high = (_place(distribution, end, 0) for end in (distribution.low, distribution.high))
    if distribution.kind not in ("uniform", "int"):
        return log_axis(low, high, distribution.kind)
    # The ticks of a short range of integers would fall between whole numbers.
    is_short = distribution.kind == "int" and high - low <= TICKS
    ticks: dict[str, Any] = {"dtick": 1} if is_short else {}
    return axis(range=padded(low, high), nticks=TICKS, exponentformat="e", **ticks)
