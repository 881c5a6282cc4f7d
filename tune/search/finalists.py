"""Which trials to re-run on new seeds, and which one wins.

Everywhere here, `search` maps each completed trial's number to its curve, and `reruns` holds the curves
of finished confirmation runs by trial. Higher is better. A run that failed is an empty curve.
docs/selection.md gives the reasons for the rules and how they do on real curves.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tune.core.objective import bounded, late_mean

Curve = Sequence[float]

TRIALS_PER_RUN = 10
# Standard errors taken off each mean in the ranking, so that one lucky run loses to several good ones.
CAUTION = 0.5


class _Evidence(NamedTuple):
    """What the runs so far say: each trial's mean score and number of runs, and one run's noise."""

    means: dict[int, float]
    runs: dict[int, int]
    noise: float


def default_runs(trials: int, every: int = TRIALS_PER_RUN) -> int:
    """Return the default number of confirmation runs: one for `every` trials, and two for the first ten."""
    return max(trials // every, min(trials, 10) // 5)


def next_to_confirm(
    search: Mapping[int, Curve],
    reruns: Mapping[int, Sequence[Curve]],
    running: Mapping[int, int],
    runs_left: int,
    *,
    max_reruns: int | None = None,
) -> int | None:
    """Return the trial whose further runs could most easily change who leads.

    `running` counts the confirmation runs in flight by trial, and `runs_left` includes this one.
    `max_reruns` limits one trial's runs, for callers with few seeds. The answer is None only if there
    are fewer than two trials, or all have reached that limit.
    """
    if len(search) < 2:
        return None
    means, runs, noise = _weigh(search, reruns)
    leader, runner_up = sorted(means, key=lambda trial: (-means[trial], trial))[:2]
    # Runs in flight count as done, which spreads workers that ask together over the finalists.
    started = {trial: runs[trial] + running.get(trial, 0) for trial in search}

    def priority(trial: int) -> tuple[float, int, float, int]:
        gap = abs(means[trial] - means[runner_up if trial == leader else leader])
        # The standard deviation of the move in this trial's mean, were it given every run left.
        reach = noise * math.sqrt(1 / started[trial] - 1 / (started[trial] + max(runs_left, 1)))
        return gap - reach, started[trial], -means[trial], trial

    eligible = (trial for trial in search if max_reruns is None or started[trial] - 1 < max_reruns)
    return min(eligible, key=priority, default=None)


def rank(search: Mapping[int, Curve], reruns: Mapping[int, Sequence[Curve]]) -> list[int]:
    """Return the trials, best first, by a cautious mean score over all their runs. Ties go by number."""
    if not search:
        return []
    means, runs, noise = _weigh(search, reruns)
    return sorted(search, key=lambda trial: (CAUTION * noise / math.sqrt(runs[trial]) - means[trial], trial))


def choose_winner(search: Mapping[int, Curve], reruns: Mapping[int, Sequence[Curve]]) -> int:
    """Return the first trial of `rank`."""
    if not search:
        raise ValueError("A winner needs at least one completed trial, but there is none.")
    return rank(search, reruns)[0]


def seed_noise(runs: Iterable[tuple[int | None, Curve]]) -> float:
    """Return the least deviation between seeds to assume of a config, from runs that each name their trial.

    If no trial was seen to vary, it is half of the spread between trials, some of which is real.
    """
    by_trial: dict[int | None, list[float]] = {}
    for trial, curve in runs:
        if _is_usable(curve):
            by_trial.setdefault(trial, []).append(late_mean(curve))
    repeated = [scores for scores in by_trial.values() if len(scores) > 1]
    return _noise(repeated) or _noise([scores[:1] for scores in by_trial.values()]) / 2


def _weigh(search: Mapping[int, Curve], reruns: Mapping[int, Sequence[Curve]]) -> _Evidence:
    curves = {trial: [curve, *reruns.get(trial, ())] for trial, curve in search.items()}
    finished = {trial: [curve for curve in runs if _is_usable(curve)] for trial, runs in curves.items()}
    scores = {trial: [late_mean(curve) for curve in runs] for trial, runs in finished.items()}
    failure = _failure_score([reward for runs in finished.values() for curve in runs for reward in curve])
    return _Evidence(
        means={
            trial: _mean(scores[trial] + [failure] * (len(runs) - len(finished[trial])))
            for trial, runs in curves.items()
        },
        runs={trial: len(runs) for trial, runs in curves.items()},
        noise=_noise([values for values in scores.values() if values]),
    )


def _is_usable(curve: Curve) -> bool:
    return len(curve) > 0 and all(map(math.isfinite, curve))


def _failure_score(rewards: Sequence[float]) -> float:
    """Return a score as far below the lowest reward as the highest is above it, whatever their scale."""
    low, high = bounded(min(rewards, default=0.0)), bounded(max(rewards, default=0.0))
    return low - (high - low or max(abs(low), 1.0))


def _noise(scores: Sequence[Sequence[float]]) -> float:
    """Return the standard deviation of one config's score from seed to seed, pooled over the configs."""
    repeats = sum(len(values) - 1 for values in scores)
    if repeats == 0:
        # Nothing has run twice yet, so all of the spread between trials could be luck.
        return statistics.pstdev(values[0] for values in scores) if scores else 0.0
    deviations = (value - _mean(values) for values in scores if len(values) > 1 for value in values)
    return math.hypot(*deviations) / math.sqrt(repeats)


def _mean(values: Sequence[float]) -> float:
    # Exact for equal values, so that rounding cannot break a tie at the reward ceiling.
    return values[0] + math.fsum(value - values[0] for value in values) / len(values)
