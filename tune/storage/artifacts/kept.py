"""What each run keeps, in the database so that workers need no shared disk."""

import uuid
from collections.abc import Collection
from typing import Literal

from sqlalchemy import ColumnElement, select

from tune.errors import TuneError
from tune.storage import attempts, tables
from tune.storage.attempts import Attempt
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials

MAX_BYTES = 256 * 1024 * 1024
Kind = Literal["agent", "video", "checkpoint"]
# Kinds that are Optuna artifacts too, with their file's suffix and type.
_SHOWN = {"agent": ("zip", "application/zip"), "video": ("mp4", "video/mp4")}
column = tables.artifacts.c
_is_shown = column.kind.in_(_SHOWN)


def save(db: Database, attempt: Attempt, kind: Kind, content: bytes, stem: str = "agent") -> None:
    """Replaces the run's earlier one. Does nothing once the attempt has ended. `stem` names it in the dashboard."""
    if len(content) > MAX_BYTES:
        raise TuneError(f"it takes {len(content) >> 20} MB, past the limit of {MAX_BYTES >> 20} MB")
    values = {"id": str(uuid.uuid4()), "study_id": attempt.study_id, "run_id": attempt.run_id, "kind": kind}
    with db.transaction() as connection:
        if not attempts.lock_if_open(db, attempt):
            return
        _remove(db, column.run_id == attempt.run_id, column.kind == kind)
        connection.execute(tables.artifacts.insert(), values | {"content": content})
        if kind in _SHOWN and optuna_trials.lock_if_running(db, attempt.optuna_id):
            suffix, mimetype = _SHOWN[kind]
            optuna_trials.show_artifact(
                db, attempt.optuna_id, str(values["id"]), f"{stem}.{suffix}", mimetype
            )


def load(db: Database, run_id: int, kind: Kind) -> bytes | None:
    return _content(db, column.run_id == run_id, column.kind == kind)


def load_shown(db: Database, artifact_id: str) -> bytes | None:
    return _content(db, column.id == artifact_id, _is_shown)


def shown_ids(db: Database) -> set[str]:
    with db.reading() as connection:
        return set(connection.scalars(select(column.id).where(_is_shown)))


def holders(db: Database, study_id: int) -> dict[Kind, set[int]]:
    """The ids of the runs that have an artifact of each kind."""
    found: dict[Kind, set[int]] = {"agent": set(), "video": set(), "checkpoint": set()}
    with db.reading() as connection:
        for kind, run_id in connection.execute(
            select(column.kind, column.run_id).where(column.study_id == study_id)
        ):
            found[kind].add(run_id)
    return found


def remove(db: Database, kind: Kind, run_ids: Collection[int]) -> None:
    if run_ids:
        _remove(db, column.run_id.in_(run_ids), column.kind == kind)


def remove_by_id(db: Database, artifact_id: str) -> None:
    _remove(db, column.id == artifact_id)


def _content(db: Database, *conditions: ColumnElement[bool]) -> bytes | None:
    with db.reading() as connection:
        content: bytes | None = connection.scalar(select(column.content).where(*conditions))
    return content


def _remove(db: Database, *conditions: ColumnElement[bool]) -> None:
    removal = tables.artifacts.delete().where(*conditions).returning(column.id, column.run_id, column.kind)
    with db.transaction() as connection:
        for artifact_id, run_id, kind in connection.execute(removal).all():
            if kind in _SHOWN:
                showing = select(attempts.column.optuna_id).where(attempts.column.run_id == run_id)
                optuna_trials.hide_artifact(connection, showing, artifact_id)
