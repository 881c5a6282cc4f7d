"""The ledger's runs: each is one training of a config on one task with one seed."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select, union

from tune.core.ledger import LATER_PHASES, Phase, Run
from tune.storage import tables
from tune.storage.database import Database

column, _attempt, _trial = tables.runs.c, tables.attempts.c, tables.trials.c


@dataclasses.dataclass(frozen=True)
class Details:
    """The rest of a run, which is many times as large."""

    config: dict[str, Any] | None
    engine_reason: str | None
    versions: dict[str, str] | None
    steps: list[int] | None
    metrics: dict[str, list[float | None]] | None


class Curves(NamedTuple):
    """What goes with a run's rewards. Version 0.1 recorded no steps."""

    steps: list[int] | None
    metrics: dict[str, list[float | None]] | None


_DERIVED = {
    "trial": _trial.number,
    "running": select(_attempt.id).where(_attempt.run_id == column.id, _attempt.outcome.is_(None)).exists(),
}
_RUNS = (
    select(
        *(
            _DERIVED[field.name] if field.name in _DERIVED else column[field.name]
            for field in dataclasses.fields(Run)
        )
    )
    .outerjoin_from(tables.runs, tables.trials, _trial.id == column.trial_id)
    .order_by(column.id)
)
_DETAILS = select(column.id, *(column[field.name] for field in dataclasses.fields(Details)))


def _find(db: Database, *conditions: ColumnElement[bool]) -> list[Run]:
    with db.reading() as connection:
        return [Run(*row) for row in connection.execute(_RUNS.where(*conditions))]


def get(db: Database, run_id: int) -> Run:
    return _find(db, column.id == run_id)[0]


def with_ids(db: Database, run_ids: Collection[int]) -> list[Run]:
    return _find(db, column.id.in_(run_ids)) if run_ids else []


def all_of(db: Database, study_id: int) -> list[Run]:
    return _find(db, column.study_id == study_id)


def of_trials(db: Database, trial_ids: Collection[int], phases: tuple[Phase, ...] = ("search",)) -> list[Run]:
    return _find(db, column.trial_id.in_(trial_ids), column.phase.in_(phases)) if trial_ids else []


def of_completed_trials(db: Database, study_id: int) -> list[Run]:
    return _find(db, column.study_id == study_id, column.phase == "search", _trial.outcome == "completed")


def after_search(db: Database, study_id: int) -> list[Run]:
    return _find(db, column.study_id == study_id, column.phase.in_(LATER_PHASES))


def in_play(db: Database, study_id: int, trial_ids: Collection[int]) -> list[Run]:
    """Those trials' runs, any that is running, and all that came after the search."""
    running = select(_attempt.run_id).where(_attempt.outcome.is_(None), _attempt.study_id == study_id)
    own = select(column.id).where(column.trial_id.in_(trial_ids))
    later = select(column.id).where(column.study_id == study_id, column.phase.in_(LATER_PHASES))
    return _find(db, column.id.in_(union(running, own, later)))


def searched_since(db: Database, study_id: int, run_id: int, also: Collection[int]) -> list[Run]:
    """The search's runs that were added after that one, and those with the ids in `also`."""
    is_wanted = (column.id > run_id) | column.id.in_(also)
    return _find(db, column.study_id == study_id, column.phase == "search", is_wanted)


def details(db: Database, run_id: int) -> Details:
    with db.reading() as connection:
        return Details(*connection.execute(_DETAILS.where(column.id == run_id)).one()[1:])


def all_details(db: Database, study_id: int, configs: bool = True) -> dict[int, Details]:
    """By the run's id. Without `configs`, which are most of a large study, each holds only its seed."""
    query = _DETAILS.where(column.study_id == study_id).execution_options(yield_per=100)
    found = {}
    with db.reading() as connection:
        for run_id, config, *rest in connection.execute(query):
            found[run_id] = Details(config if configs else config and {"seed": config.get("seed")}, *rest)
    return found


def curves(db: Database, study_id: int, run_ids: Collection[int] | None = None) -> dict[int, Curves]:
    """By the run's id: of these runs, or of all."""
    query = select(column.id, column.steps, column.metrics).where(column.study_id == study_id)
    with db.reading() as connection:
        rows = connection.execute(query if run_ids is None else query.where(column.id.in_(run_ids)))
        return {run_id: Curves(*rest) for run_id, *rest in rows}


def add(db: Database, **values: Any) -> int:
    with db.transaction() as connection:
        return int(connection.execute(tables.runs.insert().returning(column.id), values).scalar_one())


def copy(db: Database, run_id: int, **changes: Any) -> int:
    with db.transaction() as connection:
        values = dict(connection.execute(select(tables.runs).where(column.id == run_id)).mappings().one())
        del values["id"]
        return int(
            connection.execute(tables.runs.insert().returning(column.id), values | changes).scalar_one()
        )


def update(db: Database, run_id: int, **values: Any) -> None:
    with db.transaction() as connection:
        connection.execute(tables.runs.update().where(column.id == run_id), values)


def pass_on_baseline(db: Database, study_id: int, from_id: int, to_id: int | None) -> None:
    """One trial's baseline runs become another's, or nobody's."""
    own = column.study_id == study_id, column.phase == "baseline", column.trial_id == from_id
    with db.transaction() as connection:
        connection.execute(tables.runs.update().where(*own).values(trial_id=to_id))


def retire_baseline(db: Database, study_id: int) -> None:
    """Its runs stay listed, and no longer count for any winner."""
    retired = tables.runs.update().where(column.study_id == study_id, column.phase == "baseline")
    with db.transaction() as connection:
        connection.execute(retired.values(trial_id=None))
