"""Read a study's trials as samplers and pruners need them.

Optuna's own reader builds an object for every row and parses every distribution again. With dozens of
trials running, that takes a worker longer than all its other work on the database.
"""

import functools
import json
import math
from collections.abc import Iterable
from typing import Any

from optuna.distributions import json_to_distribution
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import ColumnElement, Connection, TableClause, func, select

from tune.storage.database import Database
from tune.storage.optuna import tables

_NOT_FINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf, "NAN": math.nan}
_distribution = functools.lru_cache(maxsize=4096)(json_to_distribution)
column = tables.trials.c
_is_for_samplers = tables.user_attributes.c.key.in_(("outcome", "cpu_seconds"))
_parameter_count = select(func.count()).where(tables.params.c.trial_id == column.trial_id).scalar_subquery()


class TrialHistory:
    """The trials have no times, and few user attributes. A finished one cannot change, so it is read once."""

    def __init__(self, db: Database, optuna_id: int) -> None:
        self.db = db
        self._in_study = column.study_id == optuna_id
        self._known: dict[int, FrozenTrial] = {}
        self._unfinished: list[int] = []

    def trials(self) -> list[FrozenTrial]:
        """In order of number. Optuna creates trials under a lock, so none appears below the newest id."""
        newest = next(reversed(self._known), -1)
        changed = self._read((column.trial_id > newest) | column.trial_id.in_(self._unfinished))
        self._known |= changed
        self._unfinished = [key for key, trial in changed.items() if not trial.state.is_finished()]
        return list(self._known.values())

    def running_trial(self, trial_id: int, number: int, costs: list[float]) -> FrozenTrial:
        """Enough of a worker's own trial to judge it: its values so far, and the pruner's notes on it."""
        trial, notes = bare_trial(trial_id, number, "RUNNING"), tables.system_attributes.c
        trial.intermediate_values = dict(enumerate(costs, 1))
        with self.db.reading() as connection:
            rows = connection.execute(select(notes.key, notes.value_json).where(notes.trial_id == trial_id))
            trial.system_attrs = {key: json.loads(text) for key, text in rows}
        return trial

    def _read(self, condition: ColumnElement[bool]) -> dict[int, FrozenTrial]:
        chosen = self._in_study & condition
        with self.db.reading() as connection:
            # States first: whatever is then read about a finished trial is complete.
            heads = connection.execute(
                select(column.trial_id, column.number, column.state, _parameter_count)
                .where(chosen)
                .order_by(column.trial_id)
            )
            found, drawn = {}, []
            for key, number, state, count in heads:
                trial = found[key] = bare_trial(key, number, state)
                # Parameters are most of the rows, and one that has been drawn does not change.
                if (known := self._known.get(key)) and 0 < count == len(known.params):
                    trial.params, trial.distributions = known.params, known.distributions
                    drawn.append(key)
            if found:
                _fill_in(found, connection, chosen & (column.trial_id <= max(found)), drawn)
        return found


def bare_trial(trial_id: int, number: int, state: str) -> FrozenTrial:
    return FrozenTrial(
        number=number,
        state=TrialState[state],
        value=None,
        datetime_start=None,
        datetime_complete=None,
        params={},
        distributions={},
        user_attrs={},
        system_attrs={},
        intermediate_values={},
        trial_id=trial_id,
    )


def _fill_in(
    trials: dict[int, FrozenTrial], connection: Connection, chosen: ColumnElement[bool], drawn: list[int]
) -> None:
    def rows(table: TableClause, *only: ColumnElement[bool]) -> Iterable[Any]:
        return connection.execute(select(table).where(table.c.trial_id == column.trial_id, chosen, *only))

    for trial_id, name, value, described in rows(tables.params, column.trial_id.not_in(drawn)):
        distribution = trials[trial_id].distributions[name] = _distribution(described)
        trials[trial_id].params[name] = distribution.to_external_repr(value)
    for trial_id, value, kind in rows(tables.values):
        trials[trial_id].value = _NOT_FINITE.get(kind, value)
    for trial_id, step, value, kind in rows(tables.intermediate_values):
        trials[trial_id].intermediate_values[step] = _NOT_FINITE.get(kind, value)
    for trial_id, key, text in rows(tables.system_attributes):
        trials[trial_id].system_attrs[key] = json.loads(text)
    for trial_id, key, text in rows(tables.user_attributes, _is_for_samplers):
        trials[trial_id].user_attrs[key] = json.loads(text)
