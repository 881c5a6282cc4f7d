"""Which agents and checkpoints a study keeps. Failing to keep one never costs a result."""

import logging
import math

from tune.errors import TuneError
from tune.storage import runs
from tune.storage.artifacts import kept as artifacts
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway, DatabaseFull, patiently
from tune.storage.runs import Run, column
from tune.storage.studies import StoredStudy, find_study

log = logging.getLogger("tune")
# An upload that breaks the connection every time, as by exhausting the server's memory, is given up.
MAX_UPLOADS = 3


def holdout_run_with_agent(db: Database, study: StoredStudy, subject: int | None) -> list[Run]:
    """The winner need not be among the trials of lowest cost, so its first holdout run keeps an agent too."""
    if subject is None:
        return []
    return runs.find_runs(
        db, runs.of_phase(study.id, "holdout", subject), column.outcome == "completed", limit=1
    )


class Keeper:
    def __init__(self, db: Database, study: StoredStudy, run: Run) -> None:
        self.db = db
        self.study = study
        self.run = run
        self.count = study.space.settings.keep.agents

    def cost_to_beat(self) -> float | None:
        """None when this run's agent is not wanted, whatever it costs."""
        if self.count and self.run.phase == "search":
            best = runs.best_runs(self.db, self.study.id, self.count)
            return best[-1].cost if len(best) == self.count else math.inf
        if self.count and self.run.phase == "holdout":
            return None if holdout_run_with_agent(self.db, self.study, self.run.subject) else math.inf
        return None

    def store(self, kind: artifacts.Kind, content: bytes | None) -> None:
        if content is None:
            return
        for _ in range(MAX_UPLOADS):
            patiently(lambda: runs.is_wanted(self.db, self.run))  # an outage uses up no try
            try:
                return artifacts.save(self.db, self.run, kind, content)
            except TuneError as error:
                problem = error
                if isinstance(error, DatabaseFull) or not isinstance(error, DatabaseAway):
                    break
        log.warning("The %s of %s was not stored: %s", kind, self.run.label, problem)

    def tidy(self) -> None:
        with self.db.transaction():
            if study := find_study(self.db, self.study.id):
                # In this order: a run that ends between the two reads is then left alone.
                holders = artifacts.ended_holders(self.db, study.id)
                kept = runs.best_runs(self.db, study.id, self.count)
                kept += holdout_run_with_agent(self.db, study, study.winner)
                artifacts.remove_agents(self.db, holders - {run.id for run in kept})
                artifacts.remove_spent_checkpoints(self.db, study.id)
