"""The statistics of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical Precipice".

Scores come as one array for each task. A bootstrap draws each task's runs anew, with replacement. Here a draw is a
row of weights, which say how often it took each run and add up to 1 within a task.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
ByTask = Sequence[Sequence[float]]
DRAWS = 10_000
TAILS = (0.025, 0.975)


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval. It has none if a task has one run, or if the runs show no spread."""

    value: float
    low: float | None = None
    high: float | None = None


def mean(scores: ByTask) -> Estimate:
    """The mean of the tasks' means."""
    values, weights = _pooled(scores)
    return _estimate(_weighted_means(weights, values), scores)


def iqm(scores: ByTask) -> Estimate:
    """The mean of all N runs but the best and the worst N // 4. Each task weighs the same, however many it has."""
    values, weights = _pooled(scores)
    order, cut = np.argsort(values), len(values) // 4 / len(values)
    reached = np.cumsum(weights[:, order], axis=1).clip(cut, 1 - cut)
    # Unrounded, a float error would keep a trace of an outlier.
    kept = np.diff(reached, axis=1, prepend=cut).round(14)
    return _estimate(_weighted_means(kept, values[order]), scores)


def improvement(ours: ByTask, theirs: ByTask) -> Estimate:
    """P(X > Y) + P(X = Y) / 2 for one run of each side, averaged over the tasks."""
    generator, chances = np.random.default_rng(0), []
    for x, y in zip(map(np.sort, ours), map(np.sort, theirs), strict=True):
        wins = (x[:, None] > y) + (x[:, None] == y) / 2
        chances.append(np.sum(_weights(len(x), generator) @ wins * _weights(len(y), generator), axis=1))
    return _estimate(np.mean(chances, axis=0).round(12), [*ours, *theirs])


def mean_curve(curves: Array) -> tuple[Array, Array, Array]:
    """The mean of curves of shape (runs, points), and the ends of its interval at each point."""
    means = _weights(len(curves), np.random.default_rng(0)) @ curves
    low, high = np.quantile(means[1:], TAILS, axis=0)
    return means[0], low, high


def _weights(runs: int, generator: np.random.Generator) -> Array:
    """Of shape (1 + DRAWS, runs). The first row takes each run once."""
    return np.vstack([np.ones(runs), generator.multinomial(runs, np.full(runs, 1 / runs), DRAWS)]) / runs


def _pooled(scores: ByTask) -> tuple[Array, Array]:
    """Seeded, and sorted, so that the same runs always give the same interval."""
    generator = np.random.default_rng(0)
    weights = np.hstack([_weights(len(own), generator) for own in scores]) / len(scores)
    return np.concatenate([np.sort(own) for own in scores]), weights


def _weighted_means(weights: Array, values: Array) -> Array:
    centre = np.median(values)  # measured from which, equal scores give exactly that score
    return np.asarray(centre + weights @ (values - centre) / weights.sum(axis=1))


def _estimate(values: Array, scores: ByTask) -> Estimate:
    value, (low, high) = float(values[0]), np.quantile(values[1:], TAILS).tolist()
    has_no_spread = high - low <= 1e-12 * max(abs(low), abs(high))
    return Estimate(value) if has_no_spread or min(map(len, scores)) < 2 else Estimate(value, low, high)
