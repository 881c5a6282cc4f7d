"""Which trials to re-run on new seeds, and which one wins. Higher is better in every curve."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

Curve = Sequence[float]


def default_runs(trials: int) -> int:
    """Return the default number of confirmation runs: a fifth of the trials."""
    return trials // 5


def next_to_confirm(
    search: Mapping[int, Curve],
    reruns: Mapping[int, Sequence[Curve]],
    running: Mapping[int, int],
    runs_left: int,
) -> int | None:
    """Return the trial to re-run next, or None if there are not two to compare."""
    if len(search) < 2:
        return None
    return min(rank(search, reruns)[:6], key=lambda n: len(reruns.get(n, ())) + running.get(n, 0))


def rank(search: Mapping[int, Curve], reruns: Mapping[int, Sequence[Curve]]) -> list[int]:
    """Return the trials, best first."""
    means = {n: fmean(map(_score, [curve, *reruns.get(n, ())])) for n, curve in search.items()}
    return sorted(means, key=lambda n: (-means[n], n))


def choose_winner(search: Mapping[int, Curve], reruns: Mapping[int, Sequence[Curve]]) -> int:
    """Return the best trial."""
    return rank(search, reruns)[0]


def _score(curve: Curve) -> float:
    return fmean(curve[-math.ceil(len(curve) * 3 / 10) :]) + fmean(curve) / 4 if curve else -math.inf
