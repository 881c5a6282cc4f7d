"""The ledger of runs. A run and its Optuna trial are opened in one transaction, and closed in one."""

import dataclasses
from collections import Counter
from typing import Any, Literal

from optuna.trial import TrialState
from sqlalchemy import ColumnElement, func, select

from tune.storage import tables
from tune.storage.database import Database
from tune.storage.optuna import trial_rows
from tune.storage.studies import StoredStudy

Phase = Literal["search", "confirm", "holdout", "baseline"]
OPTUNA_STATES = {
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,  # the sampler ignores failed trials, and should learn to avoid these
    "timed_out": TrialState.PRUNED,
    "crashed": TrialState.FAIL,
    "lost": TrialState.FAIL,
    "interrupted": TrialState.FAIL,
}
RETRIED = ("lost", "interrupted")  # these use no budget
COUNTED = tuple(outcome for outcome in OPTUNA_STATES if outcome not in RETRIED)
MAX_LOSSES = 3
MAX_REASON_LENGTH = 2000
column = tables.runs.c


@dataclasses.dataclass(frozen=True)
class Run:
    id: int
    study_id: int
    phase: Phase
    slot: int
    subject: int | None
    trial_id: int
    number: int
    worker_id: str
    retry_of: int | None
    losses: int
    params: dict[str, Any] | None
    config: dict[str, Any] | None
    outcome: str | None
    reason: str | None
    awaits_retry: bool
    rewards: list[float] | None
    cost: float | None
    mean_cost: float | None
    holdout_score: float | None
    started_at: float
    ended_at: float | None

    @property
    def label(self) -> str:
        return run_label(self.phase, self.number, self.subject)


def run_label(phase: Phase, number: int, subject: int | None) -> str:
    if phase == "search":
        return f"trial {number}"
    return f"baseline run {number}" if phase == "baseline" else f"{phase} run {number} (trial {subject})"


def find_runs(
    db: Database, *conditions: ColumnElement[bool], order: Any = (column.id,), limit: int | None = None
) -> list[Run]:
    with db.reading() as connection:
        rows = connection.execute(select(tables.runs).where(*conditions).order_by(*order).limit(limit))
        return [Run(**row) for row in rows.mappings()]


def of_phase(study_id: int, phase: Phase, subject: int | None = None) -> ColumnElement[bool]:
    condition = (column.study_id == study_id) & (column.phase == phase)
    return condition if subject is None else condition & (column.subject == subject)


def best_runs(db: Database, study_id: int, limit: int | None) -> list[Run]:
    """Completed trials by cost. Ties go to the higher mean reward, then the lower number."""
    order = (column.cost, column.mean_cost, column.number)
    return find_runs(
        db, of_phase(study_id, "search"), column.outcome == "completed", order=order, limit=limit
    )


@dataclasses.dataclass(frozen=True)
class Tally:
    outcomes: Counter[str | None]  # None counts the runs that are still open

    @property
    def open(self) -> int:
        return self.outcomes[None]

    @property
    def settled(self) -> int:
        return sum(self.outcomes[outcome] for outcome in COUNTED)


def tally(db: Database, condition: ColumnElement[bool]) -> Tally:
    """One query, so that a run which ends meanwhile is counted exactly once."""
    query = select(column.outcome, func.count().label("runs")).where(condition).group_by(column.outcome)
    with db.reading() as connection:
        return Tally(Counter({row.outcome: row.runs for row in connection.execute(query)}))


def next_slot(db: Database, study_id: int, phase: Phase) -> int:
    with db.reading() as connection:
        last = connection.scalar(select(func.max(column.slot)).where(of_phase(study_id, phase)))
    return 0 if last is None else int(last) + 1


def open_run(db: Database, study: StoredStudy, trial_id: int, **values: Any) -> Run:
    with db.transaction() as connection:
        number = db.optuna.get_trial_number_from_id(trial_id)
        insert = tables.runs.insert().values(
            study_id=study.id, trial_id=trial_id, number=number, started_at=db.now(), **values
        )
        return Run(**connection.execute(insert.returning(tables.runs)).mappings().one())


def update_run(db: Database, run: Run, **values: Any) -> None:
    with db.transaction() as connection:
        connection.execute(tables.runs.update().where(column.id == run.id).values(values))


def lock_if_open(db: Database, run: Run) -> bool:
    """Inside a transaction. False if the run has ended or its study is gone."""
    query = select(column.id).where(column.id == run.id, column.outcome.is_(None)).with_for_update()
    with db.reading() as connection:
        return connection.scalar(query) is not None


def is_wanted(db: Database, run: Run) -> bool:
    """False once the run has been swept, or its study has been stopped, halted or deleted."""
    study, trial = tables.studies.c, tables.optuna_trials.c
    query = select(column.id).where(
        (column.id == run.id) & column.outcome.is_(None),
        (study.id == column.study_id) & (study.state == "running"),
        (trial.trial_id == column.trial_id) & (trial.state == TrialState.RUNNING.name),
    )
    with db.reading() as connection:
        return connection.scalar(query) is not None


def trial_is_running(db: Database, run: Run) -> bool:
    """Any Optuna client, such as the dashboard, can end or delete a trial behind the ledger's back."""
    trials = tables.optuna_trials.c
    with db.reading() as connection:
        state = connection.scalar(
            select(trials.state).where(trials.trial_id == run.trial_id).with_for_update()
        )
    return state == TrialState.RUNNING.name


def close_run(
    db: Database, run: Run, outcome: str, reason: str | None, attributes: dict[str, Any], **values: Any
) -> str | None:
    """Record the outcome unless the run already has one, and return the one that stands."""
    if outcome == "lost" and run.losses + 1 >= MAX_LOSSES:
        outcome, reason = "crashed", f"this config was lost {MAX_LOSSES} times; the last time, {reason}"
    # Postgres takes no NUL, and UTF-8 no lone surrogate. Either can come from a user's exception.
    reason = reason and reason[:MAX_REASON_LENGTH].replace("\0", "").encode(errors="replace").decode()
    with db.transaction() as connection:
        if not lock_if_open(db, run):
            standing: str | None = connection.scalar(select(column.outcome).where(column.id == run.id))
            return standing
        if trial_is_running(db, run):
            trial_rows.set_attributes(db, run.trial_id, attributes | {"outcome": outcome, "reason": reason})
            cost = [values["cost"]] if outcome == "completed" else None
            db.optuna.set_trial_state_values(run.trial_id, OPTUNA_STATES[outcome], cost)
        else:
            outcome, reason, values = "pruned", "another Optuna client ended this trial", {}
        update_run(
            db,
            run,
            outcome=outcome,
            reason=reason,
            awaits_retry=outcome in RETRIED,
            ended_at=db.now(),
            **values,
        )
    return outcome
