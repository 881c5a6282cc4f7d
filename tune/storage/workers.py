"""Workers' heartbeats, and the runs of those whose heartbeats have stopped."""

import dataclasses
from typing import Any

from sqlalchemy import select

from tune.storage import runs, tables
from tune.storage.database import MISSED_BEATS, Database

FORGET_AFTER_SECONDS = 3600
column = tables.workers.c
_holds_open_run = (runs.column.worker_id == column.id) & runs.column.outcome.is_(None)


@dataclasses.dataclass(frozen=True)
class WorkerStatus:
    id: str
    host: str
    pid: int
    trial: int | None  # its number in the search, or in the confirmation study
    phase: str | None
    timesteps: int | None
    steps_per_second: float | None
    reward: float | None
    seconds_since_beat: float
    silent: bool
    refusal: str | None  # why it cannot run this study


def beat(db: Database, worker_id: str, **values: Any) -> None:
    with db.transaction() as connection:
        update = tables.workers.update().where(column.id == worker_id).values(beat_at=db.now(), **values)
        if not connection.execute(update).rowcount:
            connection.execute(tables.workers.insert().values(id=worker_id, beat_at=db.now(), **values))


def leave(db: Database, worker_id: str) -> None:
    with db.transaction() as connection:
        connection.execute(tables.workers.delete().where(column.id == worker_id))


def sweep(db: Database, connected_seconds: float) -> list[runs.Run]:
    """Close the runs of silent workers as lost.

    After an outage every worker looks silent, so only those are swept whose grace period the caller
    has itself spent in touch with the database.
    """
    excused = (column.beat_at + column.grace_seconds > db.now()) | (column.grace_seconds > connected_seconds)
    beating = select(column.id).where(column.id == runs.column.worker_id, excused).exists()
    lost = runs.find_runs(db, runs.column.outcome.is_(None), ~beating)
    for run in lost:
        runs.close_run(db, run, "lost", f"worker {run.worker_id} missed {MISSED_BEATS} heartbeats", {})
    return lost


def forget_departed(db: Database) -> None:
    departed = column.beat_at + column.grace_seconds + FORGET_AFTER_SECONDS < db.now()
    with db.transaction() as connection:
        connection.execute(tables.workers.delete().where(departed))


def workers_of(db: Database, study_id: int, study_name: str) -> list[WorkerStatus]:
    """Those that run one of the study's trials, and those that are free to."""
    query = (
        select(tables.workers, runs.column.study_id, runs.column.number, runs.column.phase)
        .add_columns((db.now() - column.beat_at).label("age"))
        .outerjoin(tables.runs, _holds_open_run)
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
                    timesteps=row.timesteps if busy else None,
                    steps_per_second=row.steps_per_second if busy else None,
                    reward=row.reward if busy else None,
                    seconds_since_beat=max(row.age, 0.0),
                    silent=silent,
                    refusal=row.refusals.get(study_name),
                )
            )
    return found
