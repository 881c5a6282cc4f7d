"""One number for each trial that has ended, however it ended, for samplers to learn from."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from tune.core.objective import bounded
from tune.search.curve_pruner import STAGES
from tune.storage.optuna.trials import GUIDE_NOTE, VIOLATION_NOTE

FLOOR_QUANTILE = 0.4  # how badly a bad trial did says little of where the good ones are
FAILURES = ("diverged", "timed_out", "infeasible", "crashed")
FAILURE_GAP = 0.5  # in deviations, below every trial that did not fail


def merits(trials: Sequence[FrozenTrial], count: int) -> dict[int, float]:
    """By number. Higher is better, in standard deviations. A whole curve has `count` evaluations."""
    guides = {
        each.number: each.system_attrs[GUIDE_NOTE] for each in trials if GUIDE_NOTE in each.system_attrs
    }
    own = [trial for trial in trials if trial.number not in guides and _has_told(trial)]
    failed = {
        trial.number: trial.system_attrs.get(VIOLATION_NOTE, math.inf) for trial in own if _failed(trial)
    }
    levels = {trial.number: _level(trial, count) for trial in own if trial.number not in failed}
    known = {number: level for number, level in levels.items() if level is not None}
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


def _failed(trial: FrozenTrial) -> bool:
    return trial.user_attrs.get("outcome") in FAILURES


def _has_told(trial: FrozenTrial) -> bool:
    """A trial that was lost or interrupted says nothing of its config."""
    return _failed(trial) or trial.state in (TrialState.COMPLETE, TrialState.PRUNED)


def _level(trial: FrozenTrial, count: int) -> float | None:
    """The mean of each stage's best reward, with weight k on stage k. A pruned trial stays where it stopped."""
    rewards = [-cost for _, cost in sorted(trial.intermediate_values.items()) if math.isfinite(cost)]
    # The score knows of constraints, and of a study that asks for the last reward.
    has_score = trial.state == TrialState.COMPLETE and trial.value is not None
    score = -(trial.value or 0.0) if has_score else math.inf
    if not rewards:
        return bounded(score) if has_score else None
    width = math.ceil(count / STAGES)
    ends = (min(math.ceil(count * stage / STAGES), len(rewards)) for stage in range(1, STAGES + 1))
    stages = [bounded(min(max(rewards[max(end - width, 0) : end]), score)) for end in ends]
    return statistics.fmean(stages, range(1, STAGES + 1))


def _evened(levels: Sequence[float]) -> list[float]:
    """Half by size and half by rank, so that neither one huge reward nor a crowd of ties decides."""
    if not levels:
        return []
    values = np.maximum(levels, np.quantile(levels, FLOOR_QUANTILE))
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
