"""Optuna's trials, which mirror the ledger. Whoever writes to one holds its lock, from `lock_if_running`.

Optuna's own calls spend three queries on each value, which would be most of a worker's time between trials.
"""

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import ColumnElement, Connection, Exists, TableClause, func, select, text

from tune.storage.database import Database
from tune.storage.optuna import tables

_ARTIFACT_PREFIX = "artifacts:"
CARRIED_NOTE = "tune:carried"  # It holds the number of trials in the study that this one came from.
GUIDE_NOTE = "tune:merit"  # It says how a carried trial with no comparable score stood in its own study.
column = tables.trials.c


class Started(NamedTuple):
    optuna_id: int
    number: int


def start(db: Database, optuna_study_id: int, take_enqueued: bool = False) -> Started:
    """With `take_enqueued`, a trial that another Optuna client has enqueued comes first."""
    waiting = (column.study_id == optuna_study_id) & (column.state == TrialState.WAITING.name)
    with db.transaction() as connection:
        first = select(column.trial_id).where(waiting).order_by(column.trial_id).limit(1)
        trial_id = connection.scalar(first) if take_enqueued else None
        if trial_id is None or not db.optuna.set_trial_state_values(trial_id, TrialState.RUNNING):
            trial_id = db.optuna.create_new_trial(optuna_study_id)
        return Started(
            trial_id,
            connection.execute(select(column.number).where(column.trial_id == trial_id)).scalar_one(),
        )


def finish(db: Database, trial_id: int, state: TrialState, cost: float | None = None) -> None:
    with db.transaction():
        db.optuna.set_trial_state_values(trial_id, state, None if cost is None else [cost])


def change_state(db: Database, trial_id: int, state: TrialState) -> None:
    """Optuna has no call that changes a finished trial."""
    with db.transaction() as connection:
        connection.execute(
            text("UPDATE trials SET state = :state WHERE trial_id = :id"),
            {"state": state.name, "id": trial_id},
        )


def lock_if_running(db: Database, trial_id: int) -> bool:
    """Any Optuna client, such as the dashboard, can end or delete a trial behind the ledger's back."""
    with db.reading() as connection:
        state = connection.scalar(select(column.state).where(column.trial_id == trial_id).with_for_update())
    return state == TrialState.RUNNING.name


def is_running(trial_id: ColumnElement[int]) -> Exists:
    return (
        select(column.state)
        .where(column.trial_id == trial_id, column.state == TrialState.RUNNING.name)
        .exists()
    )


def states(db: Database, optuna_study_id: int) -> dict[int, str]:
    """By number."""
    query = select(column.number, column.state).where(column.study_id == optuna_study_id)
    with db.reading() as connection:
        return dict(connection.execute(query).all())


def read(db: Database, optuna_study_id: int, number: int) -> FrozenTrial:
    with db.reading():
        return db.optuna.get_trial(db.optuna.get_trial_id_from_study_id_trial_number(optuna_study_id, number))


def count_carried(db: Database, optuna_study_id: int) -> int:
    notes = tables.system_attributes.c
    own = column.study_id == optuna_study_id, notes.trial_id == column.trial_id, notes.key == CARRIED_NOTE
    with db.reading() as connection:
        return connection.execute(select(func.count(notes.key)).where(*own)).scalar_one()


def ids_in(connection: Connection, optuna_study_id: int) -> set[int]:
    return set(connection.scalars(select(column.trial_id).where(column.study_id == optuna_study_id)))


def read_attributes(connection: Connection, trial_id: int) -> dict[str, Any]:
    rows = tables.user_attributes.c
    query = select(rows.key, rows.value_json).where(rows.trial_id == trial_id)
    return {key: json.loads(value) for key, value in connection.execute(query)}


def read_curve(connection: Connection, trial_id: int) -> list[float]:
    rows = tables.intermediate_values.c
    query = select(rows.intermediate_value).where(rows.trial_id == trial_id).order_by(rows.step)
    return list(connection.scalars(query))


def unfailed_since(db: Database, optuna_study_id: int, trial_id: int, also: Collection[int]) -> set[int]:
    """The ids after that one, and those in `also`, of the trials that have not failed."""
    query = select(column.trial_id).where(
        column.study_id == optuna_study_id,
        column.state != TrialState.FAIL.name,
        (column.trial_id > trial_id) | column.trial_id.in_(also),
    )
    with db.reading() as connection:
        return set(connection.scalars(query))


def _first_note(db: Database, key: str, *conditions: ColumnElement[bool]) -> Any:
    notes = tables.system_attributes.c
    query = select(notes.value_json).where(notes.trial_id == column.trial_id, notes.key == key, *conditions)
    with db.reading() as connection:
        return json.loads(connection.scalar(query.limit(1)) or "null")


def enqueued_params(db: Database, trial_id: int) -> dict[str, Any]:
    return _first_note(db, "fixed_params", column.trial_id == trial_id) or {}


def size_of_old_study(db: Database, optuna_study_id: int) -> int:
    return _first_note(db, CARRIED_NOTE, column.study_id == optuna_study_id) or 0


def set_params(db: Database, trial_id: int, params: dict[str, tuple[BaseDistribution, Any]]) -> None:
    rows = [
        (name, distribution.to_internal_repr(value), distribution_to_json(distribution))
        for name, (distribution, value) in params.items()
    ]
    _upsert(db, tables.params, trial_id, rows)


def set_curve(db: Database, trial_id: int, finite_costs: Sequence[float], first_step: int = 1) -> None:
    rows = [(step, cost, "FINITE") for step, cost in enumerate(finite_costs, first_step)]
    _upsert(db, tables.intermediate_values, trial_id, rows)


def set_attributes(db: Database, trial_id: int, attributes: dict[str, Any]) -> None:
    """Those that are None are left as they were."""
    rows = [(key, json.dumps(value)) for key, value in attributes.items() if value is not None]
    _upsert(db, tables.user_attributes, trial_id, rows)


def set_note(db: Database, trial_id: int, key: str, value: Any) -> None:
    """What Optuna calls a system attribute."""
    _upsert(db, tables.system_attributes, trial_id, [(key, json.dumps(value))])


def show_artifact(db: Database, trial_id: int, artifact_id: str, filename: str, mimetype: str) -> None:
    meta = {"artifact_id": artifact_id, "filename": filename, "mimetype": mimetype, "encoding": None}
    set_note(db, trial_id, _ARTIFACT_PREFIX + artifact_id, json.dumps(meta))


def hide_artifact(connection: Connection, trial_ids: Any, artifact_id: str) -> None:
    """Optuna has no call that takes an artifact off a finished trial."""
    notes = tables.system_attributes
    connection.execute(
        notes.delete().where(notes.c.trial_id.in_(trial_ids), notes.c.key == _ARTIFACT_PREFIX + artifact_id)
    )


def _upsert(db: Database, table: TableClause, trial_id: int, rows: list[tuple[Any, ...]]) -> None:
    """A row is known by its first two columns. SQLAlchemy would compile its own upsert anew each time."""
    names = table.c.keys()
    statement = text(
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES (:{', :'.join(names)}) "
        f"ON CONFLICT ({', '.join(names[:2])}) DO UPDATE SET "
        + ", ".join(f"{name} = excluded.{name}" for name in names[2:])
    )
    if rows:
        with db.transaction() as connection:
            connection.execute(statement, [dict(zip(names, (trial_id, *row), strict=True)) for row in rows])
