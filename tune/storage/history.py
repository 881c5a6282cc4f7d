"""Read a study's search for its sampler and its pruner."""

import math
from functools import cached_property

from optuna.trial import FrozenTrial, TrialState

from tune.core.ledger import COUNTED, Run, Trial
from tune.core.objective import Objective
from tune.storage import runs, trials
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.studies import StoredStudy

_OUTCOMES = {TrialState.COMPLETE: "completed", TrialState.PRUNED: "pruned", TrialState.RUNNING: None}


class StoredHistory:
    """What has ended cannot change, so it is read once. Rows are added under the study's lock, in order of id."""

    def __init__(self, db: Database, study: StoredStudy) -> None:
        self._db, self._study = db, study
        self._trials: dict[int, Trial] = {}
        self._runs: dict[int, Run] = {}
        self._foreign: dict[int, Trial] = {}  # Only Optuna's tables hold these.
        self._newest_in_optuna = -1

    def trials(self) -> list[Trial]:
        db, study = self._db, self._study
        with db.reading():
            # Optuna's come first, so that each of ours among them is in the ledger by the time that it is read.
            unfinished = [key for key, trial in self._foreign.items() if trial.outcome not in COUNTED]
            shown = optuna_trials.unfailed_since(db, study.optuna_id, self._newest_in_optuna, unfinished)
            unsettled = [key for key, trial in self._trials.items() if trial.outcome not in COUNTED]
            changed = trials.since(db, study.id, max(self._trials, default=-1), unsettled)
            self._trials |= {trial.id: trial for trial in changed}
            foreign = {
                key: from_optuna(db.optuna.get_trial(key), study.space.objective)
                for key in shown - {trial.optuna_id for trial in self._trials.values()}
            }
        self._foreign = {
            key: trial for key, trial in self._foreign.items() if trial.outcome in COUNTED
        } | foreign
        self._newest_in_optuna = max([self._newest_in_optuna, *shown])
        return sorted([*self._trials.values(), *self._foreign.values()], key=lambda trial: trial.number)

    def runs(self) -> list[Run]:
        """A foreign trial's curve counts as a run, once `trials` has seen it."""
        unsettled = [key for key, run in self._runs.items() if run.outcome is None]
        changed = runs.searched_since(self._db, self._study.id, max(self._runs, default=-1), unsettled)
        self._runs |= {run.id: run for run in changed}
        foreign = (
            Run(-key, None, trial.number, "search", 0, outcome=trial.outcome, rewards=trial.rewards)
            for key, trial in self._foreign.items()
            if trial.rewards and trial.outcome in COUNTED
        )
        return [*self._runs.values(), *foreign]

    @cached_property
    def drawn_before(self) -> int:
        """How many trials the study had whose trials this one was given."""
        return optuna_trials.size_of_old_study(self._db, self._study.optuna_id)


def from_optuna(trial: FrozenTrial, objective: Objective) -> Trial:
    """One that has failed or has yet to start says nothing of its config, like one that was interrupted."""
    costs = [cost for _, cost in sorted(trial.intermediate_values.items()) if math.isfinite(cost)]
    return Trial(
        trial.number,
        trial.params,
        _OUTCOMES.get(trial.state, "interrupted"),
        list(map(objective.as_score, costs)),
        trial.value if trial.state == TrialState.COMPLETE else None,
        guide_merit=trial.system_attrs.get(optuna_trials.GUIDE_NOTE),
    )
