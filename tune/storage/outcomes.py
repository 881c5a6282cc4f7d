"""How a trial, a run or an attempt can end."""

from collections.abc import Mapping
from typing import Any

from optuna.trial import TrialState

OPTUNA_STATES = {
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,  # the sampler ignores failed trials, and should learn to avoid these
    "timed_out": TrialState.PRUNED,
    "infeasible": TrialState.PRUNED,
    "crashed": TrialState.FAIL,
    "lost": TrialState.FAIL,
    "interrupted": TrialState.FAIL,
}
HANDED_BACK = ("lost", "interrupted")  # these use no budget, and the run is tried again
COUNTED = tuple(outcome for outcome in OPTUNA_STATES if outcome not in HANDED_BACK)


def count_settled(by_outcome: Mapping[Any, int]) -> int:
    return sum(by_outcome[outcome] for outcome in COUNTED)
