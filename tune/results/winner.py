"""The trial that a study's result is about, and the runs whose agents stand for it."""

from tune.core.ledger import PHASES_WITH_AGENTS, Run, Trial
from tune.results.status import Status
from tune.storage import runs, trials
from tune.storage.artifacts import kept
from tune.storage.database import Database
from tune.storage.studies import StoredStudy
from tune.study.tasks import TaskName


def winner_or_best(db: Database, study: StoredStudy, status: Status) -> Trial | None:
    """The one that `tune export` gives."""
    named = status.confirmed or status.best
    return trials.numbered(db, study.id, named.trial) if named else None


def agent_runs(db: Database, study: StoredStudy, trial: Trial) -> dict[TaskName, Run]:
    """For each task that has one, the trial's first run whose agent is kept. One of `confirm.timesteps` comes first."""
    holders = kept.holders(db, study.id)["agent"]
    own = runs.of_trials(db, [trial.id], PHASES_WITH_AGENTS)
    own.sort(key=lambda run: run.timesteps != study.space.settings.final_timesteps)
    return {run.task: run for run in reversed(own) if run.id in holders and run.outcome == "completed"}
