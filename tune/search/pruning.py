"""The `auto` pruner: stop a trial whose recent rewards trail those of its peers."""

import math
from collections.abc import Iterable, Sequence

from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

Curve = Sequence[float]


def should_prune(curve: Curve, others: Iterable[Curve], count: int) -> bool:
    """Say whether to stop a trial after the rewards in `curve`, out of `count`. Higher is better."""
    step = len(curve)
    if step >= count or step not in {math.ceil(count * tenth / 10) for tenth in (2, 3, 5, 7)}:
        return False
    start = max(0, step - math.ceil(count / 5))
    own = sum(curve[start:step])
    peers = [sum(other[start:step]) for other in others if len(other) >= step]
    return len(peers) >= 3 and sum(peer > own for peer in peers) > len(peers) / 2


class CurvePruner(BasePruner):
    """`should_prune` for a study whose intermediate value k, from 1 to `count`, is minus the reward."""

    def __init__(self, count: int) -> None:
        self._count = count

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        states = (TrialState.RUNNING, TrialState.PRUNED, TrialState.COMPLETE)
        trials = study.get_trials(deepcopy=False, states=states)
        others = (_rewards(other) for other in trials if other.number != trial.number)
        return should_prune(_rewards(trial), others, self._count)


def _rewards(trial: FrozenTrial) -> list[float]:
    return [-cost for _, cost in sorted(trial.intermediate_values.items())]
