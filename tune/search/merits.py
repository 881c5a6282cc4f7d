"""One number for each trial that has ended, however it ended, for samplers to learn from."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np

from tune.core.ledger import COUNTED, FAILURES, Trial
from tune.core.objective import TAIL_LENGTH, Objective, bounded, mean
from tune.search.pareto import Point, on_one_scale

FLOOR_QUANTILE = 0.4  # how badly a bad trial did says little of where the good ones are
FAILURE_GAP = 0.5  # in deviations, below every trial that did not fail
# Multiples of these spread evenly over a line or a square. They come from the golden and the plastic ratio.
STRIDES = {1: (0.6180339887,), 2: (0.7548776662, 0.5698402910)}
AUGMENTATION = 0.05  # Of two trials that are level in the objective that counts most, the better one leads.


def merits(trials: Sequence[Trial], objective: Objective) -> dict[int, float]:
    """They are by number, in standard deviations, and higher is better."""
    guides = {trial.number: trial.guide_merit for trial in trials if trial.guide_merit is not None}
    own = [trial for trial in trials if trial.number not in guides and trial.outcome in COUNTED]
    if objective.others:  # Another Optuna client's trial has only the first objective.
        own = [trial for trial in own if trial.other_curves or not (trial.rewards or trial.cost is not None)]
    failed = {trial.number: trial.violation or math.inf for trial in own if trial.outcome in FAILURES}
    # Until a trial has completed, the longest curve stands for a whole one.
    lengths = [len(trial.rewards or []) for trial in own if trial.outcome == "completed"]
    count = (
        statistics.median_low(lengths)
        if lengths
        else max((len(trial.rewards or []) for trial in own), default=0)
    )
    levels = {
        trial.number: objective.for_sampling(trial.rewards or [], trial.cost, count or 1)
        for trial in own
        if trial.number not in failed
    }
    known = {number: level for number, level in levels.items() if level is not None}
    if objective.others:
        known = _towards_the_front(trials, objective)
    found = dict(zip(known, _evened(list(known.values())), strict=True))
    lowest = min(found.values(), default=0.0)
    # Racing stops a trial before it has a curve. It is behind all that have one.
    found |= dict.fromkeys(levels.keys() - known.keys(), lowest - FAILURE_GAP / 2)
    # While nothing is feasible, the size of the violation is all that shows the way.
    shares = _rank_shares(np.array(list(failed.values())))
    found |= {
        number: lowest - FAILURE_GAP * (1 + 2 * share) for number, share in zip(failed, shares, strict=True)
    }
    return dict(zip(found, standardised(np.array(list(found.values()))).tolist(), strict=True)) | guides


def front_points(trials: Sequence[Trial], objective: Objective) -> dict[int, Point]:
    """With several objectives, where each trial that has a curve ended, on a scale of 0 to 1 along the front."""
    curves = {
        trial.number: objective.all_gains(trial.rewards, trial.other_curves)
        for trial in trials
        if trial.rewards and trial.other_curves and trial.outcome in ("completed", "pruned")
    }
    whole = [curves[trial.number] for trial in trials if trial.number in curves and trial.cost is not None]

    @functools.cache
    def still_to_come(index: int, step: int) -> float:
        """A pruned trial would have moved on as others did. An agent that has yet to learn uses little energy, say."""
        changes = [_recent(each[index]) - _recent(each[index][:step]) for each in whole]
        return statistics.median([*filter(math.isfinite, changes)] or [0.0])

    pruned = {trial.number for trial in trials if trial.outcome == "pruned"}
    points = {
        number: tuple(
            _recent(gains) + (still_to_come(index, len(gains)) if number in pruned else 0)
            for index, gains in enumerate(own)
        )
        for number, own in curves.items()
    }
    return on_one_scale({key: point for key, point in points.items() if all(map(math.isfinite, point))})


def _towards_the_front(trials: Sequence[Trial], objective: Objective) -> dict[int, float]:
    """How near each trial comes to one place on the front, which moves on with every trial.

    It is the augmented Chebyshev distance of ParEGO (Knowles, 2006), with evenly spread weights.
    """
    cuts = sorted(len(trials) * stride % 1 for stride in STRIDES[len(objective.others)])
    weights = np.diff([0, *cuts, 1])
    gaps = {number: 1 - np.array(point) for number, point in front_points(trials, objective).items()}
    return {number: -float(max(weights * gap) + AUGMENTATION * gap.sum()) for number, gap in gaps.items()}


def _recent(gains: Sequence[float]) -> float:
    measured = [bounded(gain) for gain in gains if math.isfinite(gain)][-TAIL_LENGTH:]
    return mean(measured) if measured else -math.inf


def _evened(levels: Sequence[float]) -> list[float]:
    """Half by size and half by rank, so that neither one huge reward nor a crowd of ties decides."""
    if not levels:
        return []
    # Where most trials tie at the top, a floor up there would hide which ones fell short.
    top = max(levels)
    runner_up = max((level for level in levels if level < top), default=top)
    floor = np.quantile(levels, FLOOR_QUANTILE)
    values = np.maximum(levels, floor if floor < top else runner_up)
    normal = statistics.NormalDist()
    by_rank = np.array([normal.inv_cdf(share) for share in _rank_shares(values)])
    evened: list[float] = ((standardised(values) + standardised(by_rank)) / 2).tolist()
    return evened


def _rank_shares(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1, and equal for equal values."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (
        2 * len(values) or 1
    )


def standardised(values: np.ndarray) -> np.ndarray:
    if len(values) == 0 or np.ptp(values) == 0:
        return np.zeros(len(values))
    shares = (values - values.min()) / np.ptp(values)  # whose squares neither overflow nor vanish
    return np.asarray((shares - shares.mean()) / shares.std())
