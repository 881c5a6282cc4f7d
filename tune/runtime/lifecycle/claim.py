"""Hand a worker its next attempt, or move the study on, in one transaction under the study's lock."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from tune.core.ledger import Run, Trial
from tune.runtime.lifecycle import transitions
from tune.runtime.lifecycle.snapshots import read_snapshot
from tune.storage import attempts, runs, studies, trials
from tune.storage.attempts import Attempt
from tune.storage.database import Database
from tune.storage.studies import StoredStudy


@dataclass(frozen=True)
class Claim:
    study: StoredStudy
    trial: Trial
    run: Run
    attempt: Attempt
    earlier: Attempt | None  # This is the run's last attempt, which was lost or interrupted.
    seconds: float = math.inf  # After so long it is stopped, for the sake of `total_hours`.

    @property
    def label(self) -> str:
        return self.run.label(self.attempt.number)


def claim(
    db: Database, study: StoredStudy, worker_id: str, passed_over: Collection[int] = ()
) -> Claim | None:
    with db.transaction():
        locked = studies.find_study(db, study.id, lock=True)
        if locked is None or locked.token != study.token:
            return None
        # An earlier claim may have been committed although its reply never arrived.
        attempt = next((held for held in attempts.held_by(db, worker_id) if held.study_id == study.id), None)
        if attempt is None:
            locked, step = transitions.advance(db, locked, passed_over)
            if step is None:
                return None
            attempt, seconds = transitions.start(db, locked, step, worker_id), step.seconds
        else:
            seconds = read_snapshot(db, locked).schedule.left
        run = runs.get(db, attempt.run_id)
        assert run.trial_id is not None
        earlier = [other for other in attempts.of_runs(db, [run.id]) if other.id != attempt.id]
        trial = trials.get(db, run.trial_id)
        return Claim(locked, trial, run, attempt, earlier[-1] if earlier else None, seconds)
