"""Show the ledger in Optuna's trials, so that any Optuna client can read a study.

Callers are in the transaction that changes the ledger. All but `start` and `finish` need the trial's lock.
"""

from collections.abc import Sequence
from typing import Any

from tune.core.ledger import Run, Trial
from tune.search.optuna_adapter import VIOLATION_NOTE, optuna_state
from tune.search.scales import stored_distribution
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.optuna.trials import CARRIED_NOTE, GUIDE_NOTE, Started
from tune.study.region import Params
from tune.study.space import SearchSpace

start = optuna_trials.start
show = optuna_trials.set_attributes


def show_params(db: Database, space: SearchSpace, optuna_id: int, params: Params) -> None:
    known = space.distributions
    described = {name: (stored_distribution(known[name]), value) for name, value in params.items()}
    optuna_trials.set_params(db, optuna_id, described)


def show_run(db: Database, space: SearchSpace, optuna_id: int, run: Run, attributes: dict[str, Any]) -> None:
    """Show these facts and the run's latest evaluation, unless other runs share its trial."""
    if run.phase == "search" and space.tasks.runs_per_trial > 1:
        return
    show(db, optuna_id, attributes)
    if run.rewards:
        latest = space.tasks.scaled(run.task, run.rewards[-1]) if run.phase == "search" else run.rewards[-1]
        _show_curve(db, space, optuna_id, [latest], len(run.rewards))


def finish(
    db: Database, space: SearchSpace, optuna_id: int, ended: Trial | Run, violation: float | None = None
) -> None:
    """Another Optuna client may have finished it already."""
    if optuna_trials.lock_if_running(db, optuna_id):
        _show_curve(db, space, optuna_id, ended.rewards or [])
        show(db, optuna_id, {"outcome": ended.outcome, "reason": ended.reason})
        if violation is not None:
            optuna_trials.set_note(db, optuna_id, VIOLATION_NOTE, violation)
        optuna_trials.finish(db, optuna_id, optuna_state(ended.outcome), ended.cost)


def retire(db: Database, trial: Trial) -> None:
    """A trial that had completed now counts as pruned."""
    show(db, trial.optuna_id, {"outcome": trial.outcome, "reason": trial.reason})
    optuna_trials.change_state(db, trial.optuna_id, optuna_state(trial.outcome))


def start_carried(
    db: Database, space: SearchSpace, optuna_study_id: int, params: Params, old_size: int
) -> Started:
    started = start(db, optuna_study_id)
    show_params(db, space, started.optuna_id, params)
    optuna_trials.set_note(db, started.optuna_id, CARRIED_NOTE, old_size)
    return started


def finish_as_guide(db: Database, optuna_id: int, merit: float, reason: str) -> None:
    """It has neither a value nor a curve, so that no ranking and no pruner sees it."""
    optuna_trials.set_note(db, optuna_id, GUIDE_NOTE, merit)
    show(db, optuna_id, {"reason": db.storable(reason)})
    optuna_trials.finish(db, optuna_id, optuna_state("pruned"))


def _show_curve(
    db: Database, space: SearchSpace, optuna_id: int, scores: Sequence[float], first: int = 1
) -> None:
    optuna_trials.set_curve(db, optuna_id, list(map(space.objective.as_cost, scores)), first)
