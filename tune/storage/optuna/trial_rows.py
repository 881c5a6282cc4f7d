"""Write a running trial's rows in Optuna's tables. The caller holds the trial's lock.

Optuna's own calls spend three queries on each value, which is most of a worker's time between trials.
"""

import json
from typing import Any

from optuna.distributions import BaseDistribution, distribution_to_json
from sqlalchemy import TableClause, text

from tune.storage import tables
from tune.storage.database import Database


def set_params(db: Database, trial_id: int, params: dict[str, tuple[BaseDistribution, Any]]) -> None:
    rows = [
        (name, distribution.to_internal_repr(value), distribution_to_json(distribution))
        for name, (distribution, value) in params.items()
    ]
    _upsert(db, tables.optuna_params, trial_id, rows)


def set_intermediate_value(db: Database, trial_id: int, step: int, finite_value: float) -> None:
    _upsert(db, tables.optuna_intermediate_values, trial_id, [(step, finite_value, "FINITE")])


def set_attributes(db: Database, trial_id: int, attributes: dict[str, Any]) -> None:
    """Those that are None are left as they were."""
    rows = [(key, json.dumps(value)) for key, value in attributes.items() if value is not None]
    _upsert(db, tables.optuna_user_attributes, trial_id, rows)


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
