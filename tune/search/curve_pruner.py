"""The `auto` pruner: at each fifth of training, stop a trial whose recent best reward trails its peers'.

docs/selection.md gives the reasons for the rule and how it does on real curves.
"""

import math
from collections.abc import Iterable, Sequence

from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from tune.core.objective import bounded

Curve = Sequence[float]

# Training is cut into this many stages, and a trial is judged at the end of each but the last.
STAGES = 5
# One lucky peer is no reason to stop. This is also all the warm-up that a study needs.
MIN_PEERS_AHEAD = 2
# Many good configs sit at the reward floor for this share of training.
SLOW_START = 1 / 3
# The share of its peers that a trial may trail. An early stop saves most, and later peers are the good ones.
EARLY_SHARE_AHEAD = 0.4
LATE_SHARE_AHEAD = 0.6

# A failed trial is run again, and would otherwise count twice.
_PEER_STATES = (TrialState.RUNNING, TrialState.PRUNED, TrialState.COMPLETE)


def should_prune(curve: Curve, others: Iterable[Curve], count: int) -> bool:
    """Say whether to stop a trial that has shown `curve`, the first of its `count` rewards.

    Rewards are finite and higher is better. `others` holds the other trials' curves; those that got
    at least as far are the peers. Only peers that are strictly ahead count against a trial, so a tie
    never stops one. Ask after every evaluation: the answer is False between the checkpoints.
    """
    step = len(curve)
    if not is_checkpoint(step, count):
        return False
    # The best of the last stage forgives one bad evaluation, but not a lasting collapse.
    start = step - math.ceil(count / STAGES)
    level = max(curve[start:])
    peers = [other for other in others if len(other) >= step]
    leads = [max(peer[start:step]) - level for peer in peers]
    ahead = sum(lead > 0 for lead in leads)
    if ahead < MIN_PEERS_AHEAD or _is_a_dip([curve, *peers], step):
        return False
    if step / count <= SLOW_START:
        return ahead / len(leads) > EARLY_SHARE_AHEAD
    # Where few configs learn at all, most peers stay at the floor and only the mean shows the others.
    return ahead / len(leads) > LATE_SHARE_AHEAD or math.fsum(map(bounded, leads)) > 0


def _is_a_dip(curves: Sequence[Curve], step: int) -> bool:
    """Where agents get worse before they get better, those in front are the ones that have yet to move."""
    return sum(curve[step - 1] < curve[0] for curve in curves) > len(curves) / 2


class CurvePruner(BasePruner):
    """`should_prune` for a study whose intermediate value k, from 1 to `count`, is minus the reward."""

    def __init__(self, count: int) -> None:
        if count < 1:
            raise ValueError(f"The number of evaluations must be at least 1, but got {count}.")
        self._count = count

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        # Checked first, to spare the database a read of every trial.
        if step is None or not is_checkpoint(step, self._count):
            return False
        curve = _rewards(trial, step)
        if len(curve) < step:
            return False
        trials = study.get_trials(deepcopy=False, states=_PEER_STATES)
        others = (_rewards(other, step) for other in trials if other.number != trial.number)
        return should_prune(curve, others, self._count)


def is_checkpoint(step: int, count: int) -> bool:
    return step < count and any(step == math.ceil(count * stage / STAGES) for stage in range(1, STAGES))


def _rewards(trial: FrozenTrial, last_step: int) -> list[float]:
    """Return the trial's rewards up to `last_step`, ending before any that is missing or not finite."""
    rewards = []
    for step in range(1, last_step + 1):
        cost = trial.intermediate_values.get(step, math.nan)
        if not math.isfinite(cost):
            break
        rewards.append(-cost)
    return rewards
