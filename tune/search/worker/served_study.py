"""What a worker keeps for each study that it serves."""

import contextlib

from tune.errors import TuneError
from tune.search.lifecycle.plan import CRASHES_TO_HALT
from tune.search.methods.pruners import make_pruner
from tune.search.methods.samplers import Drawer
from tune.search.worker.scratch import scratch_folder
from tune.storage.database import Database
from tune.storage.optuna.history import TrialHistory
from tune.storage.optuna.study_view import study_view
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy, stored_bundle


class Workplace:
    """The study's unpacked files, its trials so far, and its sampler and pruner."""

    def __init__(self, db: Database, study: StoredStudy) -> None:
        self.db = db
        self.crashes_in_a_row = 0
        self.drawer = Drawer(study.space)
        self.history = TrialHistory(db, study.optuna_id)
        self._pruner = make_pruner(study.space.settings)
        # Hyperband assigns brackets by the study's name, and records each rung on the trial.
        self._view = study_view(self.history.trials, study.name, keep_note=db.optuna.set_trial_system_attr)
        self._bundle = stored_bundle(db, study)
        try:
            with contextlib.ExitStack() as opened:
                self._scratch = opened.enter_context(scratch_folder())
                self.workdir = self._bundle.workdir_under(self._scratch)
                self._opened = opened.pop_all()
        except OSError as error:
            raise TuneError(f"Cannot unpack the study's files: {error}") from error

    def cause_for_doubt(self) -> str | None:
        """A machine can go bad over days. Its trials then crash at once, and would soon use up the budget."""
        if not self._bundle.is_whole_under(self._scratch):  # as after a cleaner of temporary folders
            return "some of its files are gone from this machine"
        if self.crashes_in_a_row > CRASHES_TO_HALT:  # a study that can never work has halted by then
            return f"{self.crashes_in_a_row} runs in a row have crashed on this worker"
        return None

    def should_prune(self, run: Run, costs: list[float]) -> bool:
        return self._pruner.prune(self._view, self.history.running_trial(run, costs))

    def close(self) -> None:
        self._opened.close()
