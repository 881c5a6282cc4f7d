"""The ledger's attempts: each is one worker's try at a run."""

import dataclasses
import uuid
from collections import Counter
from typing import Any

from sqlalchemy import ColumnElement, func, select

from tune.core.ledger import RETRIED
from tune.storage import tables
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials

column, _run = tables.attempts.c, tables.runs.c
_is_open = column.outcome.is_(None)
_in_search = (_run.id == column.run_id) & (_run.phase == "search")


@dataclasses.dataclass(frozen=True)
class Attempt:
    id: str
    study_id: int
    run_id: int
    worker_id: str
    optuna_id: int
    number: int
    resumed: bool
    outcome: str | None
    reason: str | None
    timesteps: int | None
    cpu_seconds: float | None
    seconds: float | None
    startup_seconds: float | None
    evaluation_seconds: float | None
    left_off: dict[str, Any] | None
    started_at: float
    ended_at: float | None


def _find(db: Database, *conditions: ColumnElement[bool]) -> list[Attempt]:
    query = select(tables.attempts).where(*conditions).order_by(column.started_at, column.number)
    with db.reading() as connection:
        return [Attempt(**row) for row in connection.execute(query).mappings()]


def get(db: Database, attempt_id: str) -> Attempt | None:
    """None once its study is deleted, or the database has been restored to a time before it."""
    return next(iter(_find(db, column.id == attempt_id)), None)


def all_of(db: Database, study_id: int) -> list[Attempt]:
    return _find(db, column.study_id == study_id)


def of_runs(db: Database, run_ids: list[int]) -> list[Attempt]:
    return _find(db, column.run_id.in_(run_ids))


def held_by(db: Database, worker_id: str) -> list[Attempt]:
    return _find(db, _is_open, column.worker_id == worker_id)


def of_silent_workers(db: Database, connected_seconds: float) -> list[Attempt]:
    """After an outage every worker looks silent. So the caller must have been in touch for their grace period."""
    worker = tables.workers.c
    excused = (worker.beat_at + worker.grace_seconds > db.now()) | (worker.grace_seconds > connected_seconds)
    return _find(db, _is_open, ~select(worker.id).where(worker.id == column.worker_id, excused).exists())


def count_open(db: Database) -> Counter[int]:
    """By the study's id."""
    with db.reading() as connection:
        return Counter(connection.scalars(select(column.study_id).where(_is_open)))


def count_trials_running(db: Database, study_id: int) -> int:
    query = select(func.count(_run.trial_id.distinct())).where(
        column.study_id == study_id, _is_open, _in_search
    )
    with db.reading() as connection:
        return connection.execute(query).scalar_one()


def count_handed_back(db: Database, study_id: int) -> Counter[str]:
    """In the search, by outcome."""
    query = select(column.outcome).where(column.study_id == study_id, column.outcome.in_(RETRIED), _in_search)
    with db.reading() as connection:
        return Counter(connection.scalars(query))


def count_failures(db: Database, study_id: int) -> Counter[tuple[str, str | None]]:
    """Of those that failed or were cut off, by outcome and reason."""
    query = select(column.outcome, column.reason).where(
        column.study_id == study_id, column.outcome.not_in(("completed", "pruned"))
    )
    with db.reading() as connection:
        return Counter(map(tuple, connection.execute(query)))


def cpu_by_run(db: Database, study_id: int) -> dict[int, float]:
    """In seconds, by the run's id."""
    query = select(column.run_id, func.coalesce(func.sum(column.cpu_seconds), 0.0)).group_by(column.run_id)
    with db.reading() as connection:
        return dict(connection.execute(query.where(column.study_id == study_id)).all())


def add(db: Database, study_id: int, run_id: int, worker_id: str, optuna_id: int, number: int) -> Attempt:
    values = {"id": uuid.uuid4().hex, "study_id": study_id, "run_id": run_id, "worker_id": worker_id}
    insert = tables.attempts.insert().values(started_at=db.now(), seconds=0.0).returning(tables.attempts)
    with db.transaction() as connection:
        return Attempt(
            **connection.execute(insert, values | {"optuna_id": optuna_id, "number": number}).mappings().one()
        )


def copy(db: Database, attempt: Attempt, **changes: Any) -> None:
    """An ended one, as if it had begun and ended just now."""
    now = db.read_clock()
    changes |= {"id": uuid.uuid4().hex, "started_at": now, "ended_at": now}
    changes["outcome"] = attempt.outcome or "interrupted"
    with db.transaction() as connection:
        connection.execute(tables.attempts.insert(), dataclasses.asdict(attempt) | changes)


def update(db: Database, attempt: Attempt, **values: Any) -> None:
    with db.transaction() as connection:
        connection.execute(tables.attempts.update().where(column.id == attempt.id), values)


def note_seconds(db: Database, attempt: Attempt, seconds: float) -> None:
    """Unless another holds its lock: a heartbeat waits for nothing."""
    with db.transaction():
        if lock_if_open(db, attempt, wait=False):
            update(db, attempt, seconds=seconds)


def close(db: Database, attempt: Attempt, outcome: str, reason: str | None, **values: Any) -> float:
    """Returns the time."""
    closing = tables.attempts.update().where(column.id == attempt.id).values(ended_at=db.now())
    with db.transaction() as connection:
        values |= {"outcome": outcome, "reason": reason}
        return float(connection.execute(closing.returning(column.ended_at), values).scalar_one())


def lock_if_open(db: Database, attempt: Attempt, wait: bool = True) -> bool:
    """Inside a transaction. False if it has ended or is gone, or without `wait` if another holds its lock."""
    query = select(column.id).where(column.id == attempt.id, _is_open).with_for_update(skip_locked=not wait)
    with db.reading() as connection:
        return connection.scalar(query) is not None


def lock_all_open(db: Database, study_id: int) -> None:
    """Before changing several attempts' trials. Their workers lock the attempt first, and so must we."""
    query = select(column.id).where(column.study_id == study_id, _is_open).with_for_update()
    with db.reading() as connection:
        connection.execute(query).all()


def is_wanted(db: Database, attempt: Attempt) -> bool:
    """False once it has been swept, its trial has ended, or its study has been stopped, halted or deleted."""
    study = tables.studies.c
    query = select(column.id).where(
        (column.id == attempt.id) & _is_open,
        (study.id == column.study_id) & study.pause.is_(None),
        optuna_trials.is_running(column.optuna_id),
    )
    with db.reading() as connection:
        return connection.scalar(query) is not None
