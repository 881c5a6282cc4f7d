"""One small figure for each searched parameter: the score against its value."""

import json
from collections.abc import Sequence
from typing import Any

from tune.config.distributions import INTEGER_KINDS, Choice, Distribution, Range
from tune.search.results.advice import on_scale
from tune.storage.trials import Trial
from tune.text import number
from tune.web.report import plotting
from tune.web.report.findings import FAILURES, Findings
from tune.web.report.plotting import Figure, as_text, axis, dots, figure, thinned

MAX_POINTS = 200  # of each outcome
TICKS = 4
MAX_TICK_LENGTH = 14


def shown_value(value: Any) -> str:
    """As in a study file, and short, but with enough digits to tell 0.99995 from 1."""
    if isinstance(value, float):
        return f"{1 - float(f'{1 - value:.2g}'):.15g}" if 0.99 < value < 1 else f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def score_against(findings: Findings, distribution: Distribution) -> Figure | None:
    """None if no trial that drew this parameter has a score or has failed."""
    name = distribution.name
    pruned = [trial for trial in findings.pruned if trial.rewards]
    scored = [*findings.best_first, *pruned]
    sign = findings.evaluation.metric.sign
    worst = min(map(findings.score, scored), key=lambda score: sign * score, default=0.0)

    def points(some: Sequence[Trial], failed: bool = False) -> list[tuple[float, float, str]]:
        found = []
        for trial in thinned([trial for trial in some if name in (trial.params or {})], MAX_POINTS):
            value = (trial.params or {})[name]
            score = worst if failed else findings.score(trial)
            result = str(trial.outcome).replace("_", " ") if failed else number(score)
            hint = f"{trial.label}: {result}, at {as_text(shown_value(value))}"
            found.append((_place(distribution, value, trial.number), score, hint))
        return found

    failures = [trial for trial in findings.trials if trial.outcome in FAILURES]
    winner = [findings.winner] if findings.winner else []
    traces = [
        dots("pruned", points(pruned), plotting.MUTED, size=7),
        dots("failed", points(failures, failed=True), plotting.FAILED, symbol="x"),
        dots("completed", points(findings.best_first), plotting.COMPLETED, size=7),
        dots("winner", points(winner), plotting.WINNER, symbol="star", size=15, opacity=1),
    ]
    y = axis(as_text(findings.status.measure), showticklabels=bool(scored))
    drawn = figure(traces, _axis_of(distribution), y, 220, legend=False)
    return drawn if drawn["data"] else None


def _place(distribution: Distribution, value: Any, trial: int) -> float:
    if isinstance(distribution, Range):
        return on_scale(distribution, value)
    jitter = trial * 0.618 % 1 - 0.5  # the golden ratio spreads any run of numbers evenly
    return list(distribution.options).index(value) + 0.4 * jitter


def _axis_of(distribution: Distribution) -> dict[str, Any]:
    """It spans the whole range, so that crowding at an edge shows."""
    if isinstance(distribution, Choice):
        labels = [as_text(shown_value(label), MAX_TICK_LENGTH) for label in distribution.options]
        places, span = list(range(len(labels))), [-0.5, len(labels) - 0.5]
        return axis(tickvals=places, ticktext=labels, range=span, ticklabeloverflow="allow")
    low, high = on_scale(distribution, distribution.low), on_scale(distribution, distribution.high)
    margin = 0.07 * (high - low) or 1
    values = sorted({distribution.low, distribution.high, *_round_values_between(distribution, low, high)})
    return axis(
        tickvals=[on_scale(distribution, value) for value in values],
        ticktext=list(map(shown_value, values)),
        range=[low - margin, high + margin],
    )


def _round_values_between(distribution: Range, low: float, high: float) -> list[float]:
    places = [low + (high - low) * index / (TICKS - 1) for index in range(1, TICKS - 1)]
    if distribution.kind == "pow2":
        values = [2 ** round(place) for place in places]
    elif distribution.kind == "near_one":
        values = [1 - float(f"{2**-place:.1g}") for place in places]
    elif distribution.kind in ("uniform", "int"):
        values = [float(f"{place:.2g}") for place in places]
    else:
        values = [float(f"{2**place:.1g}") for place in places]
    whole = distribution.kind in INTEGER_KINDS
    return [
        round(value) if whole else value for value in values if distribution.low < value < distribution.high
    ]
