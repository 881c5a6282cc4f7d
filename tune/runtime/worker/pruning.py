"""Show a study's pruner the run in hand, beside the runs that it may be compared with."""

from typing import Any

from optuna.trial import FrozenTrial, TrialState

from tune.runtime.lifecycle.claim import Claim
from tune.runtime.lifecycle.endings import leaders_runs
from tune.search import racing
from tune.search.pruners import make_pruner
from tune.storage import runs
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.optuna.history import TrialHistory, bare_trial
from tune.storage.optuna.study_view import study_view
from tune.storage.outcomes import OPTUNA_STATES
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy


class RunPruner:
    def __init__(self, db: Database, study: StoredStudy, history: TrialHistory) -> None:
        self._db = db
        self._history = history
        self._pruner = make_pruner(study.space.settings)
        # Hyperband assigns brackets by the study's name, and records each rung on the trial.
        self._trials = study_view(
            history.trials, study.name, keep_note=lambda *note: optuna_trials.set_note(db, *note)
        )

    def should_prune(self, claim: Claim, run: Run) -> bool:
        """`run` holds the rewards so far, and so does the ledger."""
        space, attempt = claim.study.space, claim.attempt
        if space.tasks.is_plain and not space.settings.evaluation.constraints:
            costs = [space.objective.as_cost(reward) for reward in run.rewards or []]
            return self._pruner.prune(
                self._trials, self._history.running_trial(attempt.optuna_id, attempt.number, costs)
            )
        if space.settings.pruner.name not in ("auto", "none"):
            return self._is_behind_on_its_task(claim, run)
        if not racing.is_judged_now(run, space):
            return False
        done = [
            other for other in runs.of_trials(self._db, [run.trial_id or 0]) if other.outcome == "completed"
        ]
        return racing.falls_behind(run, done, leaders_runs(self._db, claim.study), space)

    def _is_behind_on_its_task(self, claim: Claim, own: Run) -> bool:
        """Optuna's pruners see each run of the task as a trial, without the others' infeasible evaluations."""
        evaluation = claim.study.space.settings.evaluation
        shown: dict[int, FrozenTrial] = {}
        for run, notes in runs.of_task(self._db, claim.study.id, own.task):
            state = OPTUNA_STATES[run.outcome] if run.outcome else TrialState.RUNNING
            trial = shown[run.id] = bare_trial(run.id, run.trial or 0, state.name)
            trial.system_attrs = notes
            trial.intermediate_values = {
                step: evaluation.objective.as_cost(reward)
                for step, reward in enumerate(run.rewards or [], 1)
                if run.id == own.id or not (run.violations and run.violations[step - 1])
            }
        notes = dict(shown[own.id].system_attrs)

        def keep_note(run_id: int, key: str, value: Any) -> None:
            if not (own.violations and own.violations[-1]):  # else its rung would count against others
                notes[key] = value
                runs.update(self._db, run_id, pruner_notes=notes)

        view = study_view(lambda: list(shown.values()), claim.study.name, keep_note=keep_note)
        return self._pruner.prune(view, shown[own.id])
