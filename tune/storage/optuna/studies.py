"""The Optuna studies that tune has made. Each carries its study's token, so that no other is taken for ours."""

import itertools
import json
from typing import Any

from optuna.study import StudyDirection
from sqlalchemy import ColumnElement, Connection, Exists, literal, select

from tune.storage.database import Database
from tune.storage.optuna import tables

_TOKEN = "tune:study"
_METRIC_NAMES = "study:metric_names"


def create(db: Database, name: str, objective: str, token: str) -> int:
    with db.transaction() as connection:
        optuna_id = db.optuna.create_new_study([StudyDirection.MINIMIZE], name)
        db.optuna.set_study_system_attr(optuna_id, _METRIC_NAMES, [objective])
        mark(connection, optuna_id, token)
    return optuna_id


def mark(connection: Connection, optuna_id: int, token: str) -> None:
    connection.execute(
        tables.study_notes.insert().values(study_id=optuna_id, key=_TOKEN, value_json=json.dumps(token))
    )


def is_marked(optuna_id: ColumnElement[int], token: ColumnElement[str]) -> Exists:
    notes = tables.study_notes.c
    quoted = literal('"') + token + literal('"')
    return (
        select(notes.key)
        .where(notes.study_id == optuna_id, notes.key == _TOKEN, notes.value_json == quoted)
        .exists()
    )


def is_ours(db: Database, optuna_id: int | None, token: str) -> bool:
    """False too once another Optuna client has deleted it."""
    with db.reading() as connection:
        return optuna_id is not None and bool(
            connection.scalar(select(is_marked(literal(optuna_id), literal(token))))
        )


def find_id(connection: Connection, name: str) -> int | None:
    studies = tables.studies.c
    found: int | None = connection.scalar(select(studies.study_id).where(studies.study_name == name))
    return found


def objective_of(connection: Connection, optuna_id: int) -> str | None:
    notes = tables.study_notes.c
    text = connection.scalar(
        select(notes.value_json).where(notes.study_id == optuna_id, notes.key == _METRIC_NAMES)
    )
    return json.loads(text)[0] if text else None


def free_confirmation_name(db: Database, study_name: str) -> str:
    names = (f"{study_name} (confirmation{f' {count}' if count > 1 else ''})" for count in itertools.count(1))
    with db.reading() as connection:
        return next(name for name in names if find_id(connection, name) is None)


def show_study_file(db: Database, optuna_id: int, document: dict[str, Any]) -> None:
    with db.transaction():
        db.optuna.set_study_user_attr(optuna_id, "study_file", document)


def delete(db: Database, optuna_id: int | None, token: str) -> None:
    with db.transaction():
        if optuna_id is not None and is_ours(db, optuna_id, token):
            db.optuna.delete_study(optuna_id)
