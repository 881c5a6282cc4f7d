"""The ledger's trials: one for each drawn config."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, func, select

from tune.core.ledger import COUNTED, RETRIED, Trial
from tune.storage import tables
from tune.storage.database import Database

column = tables.trials.c
_is_unfinished = column.outcome.is_(None) | column.outcome.in_(RETRIED)


def _find(
    db: Database, *conditions: ColumnElement[bool], order: Any = (column.slot,), limit: int | None = None
) -> list[Trial]:
    query = select(tables.trials).where(*conditions).order_by(*order).limit(limit)
    with db.reading() as connection:
        return [Trial(**row) for row in connection.execute(query).mappings()]


def get(db: Database, trial_id: int) -> Trial:
    return _find(db, column.id == trial_id)[0]


def all_of(db: Database, study_id: int) -> list[Trial]:
    """They share the names of their parameters, which would otherwise be half their size."""
    query = select(tables.trials).where(column.study_id == study_id).order_by(column.slot)
    found = []
    with db.reading() as connection:
        for row in connection.execute(query.execution_options(yield_per=100)).mappings():
            params = row["params"] and {sys.intern(name): value for name, value in row["params"].items()}
            found.append(Trial(**{**row, "params": params}))
    return found


def since(db: Database, study_id: int, trial_id: int, also: Collection[int]) -> list[Trial]:
    """The trials that were added after that one, and those with the ids in `also`, with their CPU time."""
    runs, attempts = tables.runs.c, tables.attempts.c
    own = runs.id == attempts.run_id, runs.phase == "search", runs.trial_id == column.id
    cpu_seconds = select(func.sum(attempts.cpu_seconds)).where(*own).scalar_subquery().label("cpu_seconds")
    query = select(tables.trials, cpu_seconds).where(
        column.study_id == study_id, (column.id > trial_id) | column.id.in_(also)
    )
    with db.reading() as connection:
        return [Trial(**row) for row in connection.execute(query).mappings()]


def numbered(db: Database, study_id: int, number: int) -> Trial | None:
    """A trial is also found by a number that it had before it was tried again."""
    runs, attempts = tables.runs.c, tables.attempts.c
    holders = select(runs.trial_id).where(
        runs.id == attempts.run_id,
        runs.phase == "search",
        attempts.study_id == study_id,
        attempts.number == min(number, 2**31 - 1),
    )
    return next(iter(_find(db, column.id.in_(holders))), None)


def unfinished(db: Database, study_id: int) -> list[Trial]:
    return _find(db, column.study_id == study_id, _is_unfinished)


def unfinished_ids(db: Database, study_id: int) -> set[int]:
    with db.reading() as connection:
        return set(connection.scalars(select(column.id).where(column.study_id == study_id, _is_unfinished)))


def best(db: Database, study_id: int, limit: int | None) -> list[Trial]:
    """Completed trials by cost. Ties go to the higher mean reward, then the lower number."""
    order = (column.cost, column.mean_cost, column.number)
    return _find(db, column.study_id == study_id, column.outcome == "completed", order=order, limit=limit)


def nearest_to_feasible(db: Database, study_id: int) -> Trial | None:
    order = (column.violation, column.number)
    return next(
        iter(_find(db, column.study_id == study_id, column.outcome == "infeasible", order=order, limit=1)),
        None,
    )


def last_ended(db: Database, study_id: int, limit: int) -> list[Trial]:
    """The latest first."""
    order = (column.ended_at.desc(), column.slot.desc())
    return _find(db, column.study_id == study_id, column.outcome.in_(COUNTED), order=order, limit=limit)


def winners(db: Database, study_id: int) -> list[Trial]:
    """The present one, and earlier ones."""
    return _find(db, column.study_id == study_id, column.was_winner)


def count_outcomes(db: Database, study_id: int, carried: bool = False) -> Counter[str | None]:
    """Of the study's own trials, or of those that it was given by another."""
    chosen = column.study_id == study_id, column.slot < 0 if carried else column.slot >= 0
    query = select(column.outcome, func.count()).where(*chosen).group_by(column.outcome)
    with db.reading() as connection:
        return Counter(dict(connection.execute(query).all()))


def add(db: Database, study_id: int, slot: int, optuna_id: int, number: int) -> Trial:
    insert = tables.trials.insert().values(study_id=study_id, slot=slot, optuna_id=optuna_id, number=number)
    with db.transaction() as connection:
        return Trial(**connection.execute(insert.returning(tables.trials)).mappings().one())


def update(db: Database, trial: Trial, **values: Any) -> Trial:
    with db.transaction() as connection:
        connection.execute(tables.trials.update().where(column.id == trial.id), values)
    return dataclasses.replace(trial, **values)
