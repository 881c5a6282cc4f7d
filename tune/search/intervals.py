"""How sure a handful of holdout scores lets us be: a 95% interval, and a verdict that follows from two of them."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from tune.core.objective import bounded

CONFIDENCE = 0.95
NO_LIMITS = (-math.inf, math.inf)

Sample = TypeVar("Sample")
Interval = tuple[float, float]
Estimate = tuple[float, Interval | None]
Verdict = Literal["better", "worse", "unclear"]


def mean_interval(scores: Sequence[float], noise: float = 0.0, limits: Interval = NO_LIMITS) -> Estimate:
    """Return the mean and Student's 95% interval for it, cut off at the limits of what a score can be.

    A few seeds often miss a rare failure and so agree by luck, so their deviation is taken to be at least `noise`.
    One score gives no interval, nor do scores that show no spread when nothing else does.
    """
    values = [float(score) for score in scores]
    if not values or not all(map(math.isfinite, values)):
        raise ValueError(f"Scores must be one or more finite numbers, but got {values}.")
    mean = statistics.mean(values)
    if len(values) == 1:
        return mean, None
    deviation = max(statistics.stdev(map(bounded, values)), noise)
    margin = t_quantile(len(values) - 1, (1 + CONFIDENCE) / 2) * deviation / math.sqrt(len(values))
    low, high = max(mean - margin, min(limits[0], mean)), min(mean + margin, max(limits[1], mean))
    return mean, (low, high) if low < high else None


def limits_of(scores: Sequence[float], others: Sequence[float]) -> Interval:
    """Return what these scores can be, judging by all `others` of their kind that were seen.

    A search's many evaluations, from untrained agents to lucky ones, lie on both sides of any config's mean. Where
    the scores go further, they show a limit only if two stop exactly there, or if all keep their sign or are shares.
    """
    seen = [*scores, *others]
    low, high = min(seen), max(seen)

    def is_limit(end: float) -> bool:
        return end in others or (scores.count(end) > 1 and min(scores) < max(scores))

    natural_high = 0.0 if low < 0 and high <= 0 else 1.0 if low >= 0 and high <= 1 else math.inf
    return low if is_limit(low) else 0.0 if low >= 0 else -math.inf, high if is_limit(high) else natural_high


def difference(first: Estimate, second: Estimate) -> tuple[float, Interval]:
    """Return the first mean minus the second, with a 95% interval that is made from their own two.

    It is the method of Zou and Donner (2008), "Construction of confidence limits about effect measures".
    """
    (a, (a_low, a_high)), (b, (b_low, b_high)) = (
        (mean, ends or (mean, mean)) for mean, ends in (first, second)
    )
    gap = bounded(a) - bounded(b)
    return gap, (gap - math.hypot(a - a_low, b_high - b), gap + math.hypot(a_high - a, b - b_low))


def verdict_on(interval: Interval, sign: int) -> Verdict:
    """Say what an interval for the winner's score minus the baseline's shows. `sign` is that of a good score."""
    low, high = sorted(sign * end for end in interval)
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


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


def t_quantile(freedom: float, share: float) -> float:
    from scipy.special import stdtrit  # Workers load this module, but seldom need scipy.

    return float(stdtrit(freedom, share))
