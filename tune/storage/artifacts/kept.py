"""What each run keeps: its agent, its video and its checkpoint."""

from collections.abc import Collection
from typing import Literal

from sqlalchemy import ColumnElement, select

from tune.storage import attempts, tables
from tune.storage.artifacts import contents
from tune.storage.artifacts.contents import Content, Reader
from tune.storage.attempts import Attempt
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials

Kind = Literal["agent", "video", "checkpoint"]
# Kinds that are Optuna artifacts too, with their file's suffix and type.
_SHOWN = {"agent": ("zip", "application/zip"), "video": ("mp4", "video/mp4")}
column = tables.artifacts.c
_is_shown = column.kind.in_(_SHOWN)


def adopt(db: Database, attempt: Attempt, kind: Kind, content: Content, stem: str = "agent") -> None:
    """In place of the run's earlier one, unless the attempt has ended. `stem` names it in the dashboard."""
    values = {"id": content.id, "study_id": attempt.study_id, "run_id": attempt.run_id, "kind": kind}
    with db.transaction() as connection:
        if not attempts.lock_if_open(db, attempt) or _open(db, column.id == content.id):
            return
        contents.adopt(db, content, attempt.study_id)
        _remove(db, column.run_id == attempt.run_id, column.kind == kind)
        connection.execute(tables.artifacts.insert(), values)
        if kind in _SHOWN and optuna_trials.lock_if_running(db, attempt.optuna_id):
            suffix, mimetype = _SHOWN[kind]
            optuna_trials.show_artifact(db, attempt.optuna_id, content.id, f"{stem}.{suffix}", mimetype)


def open_of_run(db: Database, run_id: int, kind: Kind) -> Reader | None:
    return _open(db, column.run_id == run_id, column.kind == kind)


def open_shown(db: Database, artifact_id: str) -> Reader | None:
    return _open(db, column.id == artifact_id, _is_shown)


def owner(db: Database, artifact_id: str) -> tuple[int, int, Kind] | None:
    """The ids of its study and its run, and its kind."""
    query = select(column.study_id, column.run_id, column.kind).where(column.id == artifact_id, _is_shown)
    with db.reading() as connection:
        return next(map(tuple, connection.execute(query)), None)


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


def _open(db: Database, *conditions: ColumnElement[bool]) -> Reader | None:
    return contents.open_reader(db, select(column.id).where(*conditions).scalar_subquery())


def _remove(db: Database, *conditions: ColumnElement[bool]) -> None:
    removal = tables.artifacts.delete().where(*conditions).returning(column.id, column.run_id, column.kind)
    with db.transaction() as connection:
        removed = connection.execute(removal).all()
        contents.disown(db, [artifact.id for artifact in removed])
        for artifact_id, run_id, kind in removed:
            if kind in _SHOWN:
                showing = select(attempts.column.optuna_id).where(attempts.column.run_id == run_id)
                optuna_trials.hide_artifact(connection, showing, artifact_id)
