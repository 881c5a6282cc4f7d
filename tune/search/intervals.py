"""How sure a handful of holdout scores lets us be: a 95% interval, and a verdict against a baseline."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from tune.core.objective import bounded

CONFIDENCE = 0.95

Sample = TypeVar("Sample")
Verdict = Literal["better", "worse", "unclear"]


def mean_interval(scores: Sequence[float], noise: float = 0.0) -> tuple[float, tuple[float, float] | None]:
    """Return the mean and Student's 95% interval for it, taking the scores' deviation to be at least `noise`.

    A few seeds often miss a rare failure and so agree by luck. One score gives no interval, nor do scores
    that show no spread when nothing else does.
    """
    values = _checked(scores)
    mean = statistics.mean(values)
    if len(values) == 1:
        return mean, None
    error = max(_standard_error(values), noise / math.sqrt(len(values)))
    margin = _t_quantile(len(values) - 1) * error
    return mean, (mean - margin, mean + margin) if mean - margin < mean + margin else None


def compare(winner_scores: Sequence[float], baseline_scores: Sequence[float]) -> Verdict:
    """Say how the winner stands against the baseline, by Welch's two-sided test at 5%. Higher is better.

    Welch's test, because a tuned config is often far steadier than its baseline. A side with fewer
    than two scores has no known spread, so the verdict is then "unclear".
    """
    if min(len(winner_scores), len(baseline_scores)) < 2:
        return "unclear"
    sides = _checked(winner_scores), _checked(baseline_scores)
    gain = statistics.mean(sides[0]) - statistics.mean(sides[1])
    error = math.hypot(*map(_standard_error, sides))
    margin = 0.0
    if error > 0:
        # Welch-Satterthwaite, in shares of the total error so that no reward scale overflows.
        freedom = 1 / sum((_standard_error(side) / error) ** 4 / (len(side) - 1) for side in sides)
        margin = _t_quantile(freedom) * error
    if abs(gain) <= margin:
        return "unclear"
    return "better" if gain > 0 else "worse"


def jackknife_values(samples: Sequence[Sample], estimate: Callable[[Sequence[Sample]], float]) -> list[float]:
    """Return one value for each sample, to stand for it where an estimate is not a plain mean.

    Their mean is the estimate from all the samples, and their standard error is Tukey's jackknife's.
    """
    if len(samples) < 2:
        return [estimate(samples) for _ in samples]
    without_each = [
        bounded(estimate([*samples[:index], *samples[index + 1 :]])) for index in range(len(samples))
    ]
    whole, centre = bounded(estimate(samples)), statistics.mean(without_each)
    return [whole + (len(samples) - 1) * (centre - value) for value in without_each]


def _checked(scores: Sequence[float]) -> list[float]:
    values = [float(score) for score in scores]
    if not values or not all(map(math.isfinite, values)):
        raise ValueError(f"Scores must be one or more finite numbers, but got {values}.")
    return values


def _standard_error(values: Sequence[float]) -> float:
    # Measured from the first value, so that equal scores give exactly zero.
    offsets = [bounded(value) - bounded(values[0]) for value in values]
    centre = statistics.fmean(offsets)
    return math.hypot(*(offset - centre for offset in offsets)) / math.sqrt(len(values) * (len(values) - 1))


def _t_quantile(freedom: float) -> float:
    # Imported here because workers load this module but seldom need scipy.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
