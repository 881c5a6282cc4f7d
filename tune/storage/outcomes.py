"""The state in which Optuna shows each outcome."""

from optuna.trial import TrialState

from tune.core.ledger import COUNTED, count_settled
from tune.core.ledger import RETRIED as HANDED_BACK

__all__ = ["COUNTED", "HANDED_BACK", "OPTUNA_STATES", "count_settled"]

OPTUNA_STATES = {
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,  # Optuna's samplers ignore failed trials, and should learn to avoid these.
    "timed_out": TrialState.PRUNED,
    "infeasible": TrialState.PRUNED,
    "crashed": TrialState.FAIL,
    "lost": TrialState.FAIL,
    "interrupted": TrialState.FAIL,
}
