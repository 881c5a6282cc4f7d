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


@dataclasses.dataclass(frozen=True)
class WorkerStatus:
    id: str
    host: str
    pid: int
    trial: int | None  # This is its number in the search, or in the confirmation study.
    phase: str | None
    task: str | None
    timesteps: int | None
    steps_per_second: float | None
    reward: float | None
    seconds_since_beat: float
    silent: bool
    refusal: str | None  # This says why it cannot run the study.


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


def forget_departed(db: Database) -> None:
    departed = column.beat_at + column.grace_seconds + FORGET_AFTER_SECONDS < db.now()
    with db.transaction() as connection:
        connection.execute(tables.workers.delete().where(departed))


def workers_of(db: Database, study_id: int, study_name: str) -> list[WorkerStatus]:
    """Those that run one of the study's trials, and those that are free to."""
    query = (
        select(tables.workers, _attempt.study_id, _attempt.number, _run.phase, _run.task)
        .add_columns((db.now() - column.beat_at).label("age"))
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
        silent, busy = row.age > row.grace_seconds, row.study_id == study_id
        available = row.study_id is None and row.only_study in (None, study_name) and not silent
        if busy or available or (study_name in row.refusals and not silent):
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
    """It is None unless the study has live workers, and every one of them refuses it."""
    live = [worker for worker in workers if not worker.silent]
    if not live or any(worker.trial is not None or not worker.refusal for worker in live):
        return None
    return (
        f"No live worker can run this study: {'; '.join(dict.fromkeys(str(each.refusal) for each in live))}"
    )


def peers(db: Database, study_id: int, study_name: str, worker_id: str) -> list[Peer]:
    """The others of that worker, including those that are busy with another study for now."""
    is_busy = select(_attempt.id).where(
        _attempt.worker_id == column.id, _attempt.study_id == study_id, _attempt.outcome.is_(None)
    )
    query = select(column.id, column.memory_mb, column.refusals, is_busy.exists()).where(
        column.id != worker_id,
        column.beat_at + column.grace_seconds > db.now(),
        column.only_study.is_(None) | (column.only_study == study_name),
    )
    with db.reading() as connection:
        return [
            Peer(peer_id, memory_mb or 0, refusals.get(study_name), busy or study_name not in refusals)
            for peer_id, memory_mb, refusals, busy in connection.execute(query)
        ]
