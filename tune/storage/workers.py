"""Workers' heartbeats, and what each of them is doing."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from tune.storage import tables
from tune.storage.database import Database

FORGET_AFTER_SECONDS = 3600
column = tables.workers.c
_attempt, _run = tables.attempts.c, tables.runs.c
_has_left = column.grace_seconds == 0


@dataclasses.dataclass(frozen=True)
class WorkerStatus:
    id: str
    host: str
    pid: int
    trial: int | None
    """Its number in the search, or in the confirmation study."""
    phase: str | None
    task: str | None
    timesteps: int | None
    steps_per_second: float | None
    reward: float | None
    seconds_since_beat: float
    silent: bool
    refusal: str | None
    """Why the worker cannot run the study."""


@dataclasses.dataclass(frozen=True)
class Peer:
    """A live worker that may take runs of a study."""

    id: str
    memory_mb: int
    refusal: str | None
    is_active: bool  # It is running one of them, or is willing to.


def beat(db: Database, worker_id: str, **values: Any) -> None:
    with db.transaction() as connection:
        update = tables.workers.update().where(column.id == worker_id).values(beat_at=db.now(), **values)
        if not connection.execute(update).rowcount:
            connection.execute(tables.workers.insert().values(id=worker_id, beat_at=db.now(), **values))


def leave(db: Database, worker_id: str) -> None:
    with db.transaction() as connection:
        connection.execute(tables.workers.delete().where(column.id == worker_id))


def leave_refusal(db: Database, worker_id: str) -> None:
    """The worker is silent from now on, and `status` still says why it left."""
    with db.transaction() as connection:
        connection.execute(tables.workers.update().where(column.id == worker_id).values(grace_seconds=0))


def forget_refusals(db: Database, study_name: str) -> None:
    """Remove the workers that have left this study. What they lacked may be there by now."""
    with db.transaction() as connection:
        connection.execute(tables.workers.delete().where(_has_left, column.only_study == study_name))


def forget_departed(db: Database) -> None:
    departed = column.beat_at + column.grace_seconds + FORGET_AFTER_SECONDS < db.now()
    with db.transaction() as connection:
        connection.execute(tables.workers.delete().where(departed))


def workers_of(db: Database, study_id: int, study_name: str) -> list[WorkerStatus]:
    """Return the workers that run one of the study's trials, are free to, or refuse to."""
    query = (
        select(tables.workers, _attempt.study_id, _attempt.number, _run.phase, _run.task)
        .add_columns((db.now() - column.beat_at).label("age"), _has_left.label("has_left"))
        .outerjoin_from(
            tables.workers, tables.attempts, (_attempt.worker_id == column.id) & _attempt.outcome.is_(None)
        )
        .outerjoin(tables.runs, _run.id == _attempt.run_id)
        .order_by(column.id)
    )
    with db.reading() as connection:
        rows = connection.execute(query).all()
    found = []
    for row in rows:
        silent, busy = row.has_left or row.age > row.grace_seconds, row.study_id == study_id
        available = row.study_id is None and row.only_study in (None, study_name) and not silent
        if busy or available or (study_name in row.refusals and (row.has_left or not silent)):
            found.append(
                WorkerStatus(
                    id=row.id,
                    host=row.host,
                    pid=row.pid,
                    trial=row.number if busy else None,
                    phase=row.phase if busy else None,
                    task=row.task if busy else None,
                    timesteps=row.timesteps if busy else None,
                    steps_per_second=row.steps_per_second if busy else None,
                    reward=row.reward if busy else None,
                    seconds_since_beat=max(row.age, 0.0),
                    silent=silent,
                    refusal=row.refusals.get(study_name),
                )
            )
    return found


def why_none_can_run(workers: Sequence[WorkerStatus]) -> str | None:
    """Return None unless some workers have refused the study, and no live one is left that takes it."""
    causes = dict.fromkeys(worker.refusal for worker in workers if worker.refusal)
    if not causes or any(
        not each.silent and (each.trial is not None or not each.refusal) for each in workers
    ):
        return None
    return f"No live worker can run this study: {'; '.join(causes)}"


def peers(db: Database, study_id: int, study_name: str, worker_id: str) -> list[Peer]:
    """Return the live workers other than this one, including those that are busy with another study for now."""
    is_busy = select(_attempt.id).where(
        _attempt.worker_id == column.id, _attempt.study_id == study_id, _attempt.outcome.is_(None)
    )
    query = select(column.id, column.memory_mb, column.refusals, is_busy.exists()).where(
        column.id != worker_id,
        column.beat_at + column.grace_seconds > db.now(),
        ~_has_left,
        column.only_study.is_(None) | (column.only_study == study_name),
    )
    with db.reading() as connection:
        return [
            Peer(peer_id, memory_mb or 0, refusals.get(study_name), busy or study_name not in refusals)
            for peer_id, memory_mb, refusals, busy in connection.execute(query)
        ]
