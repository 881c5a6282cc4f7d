"""Upgrade the tables of tune 0.1.0.

Its `tune_runs` had a row for each attempt, and the rows of one slot were one run. Part of each result was
kept only in Optuna's attributes. Optuna's own rows stay as they are.
"""

import uuid
from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, MetaData, Table, select

from tune.storage import tables
from tune.storage.migrations import version_2
from tune.storage.optuna import studies as optuna_studies
from tune.storage.optuna import trials as optuna_trials
from tune.storage.outcomes import COUNTED

DEFAULTS = {
    "format": 1,
    "sampler": {"name": "tpe"},
    "pruner": {"name": "auto"},
    "budget": {"timesteps": 100_000},
    "evaluation": {"count": 10, "episodes": 10, "deterministic": True, "score": "best", "seed": 1_000_000},
    "seed": 0,
}


def upgrade(connection: Connection) -> None:
    old_studies, old_runs = (
        connection.execute(select(table).order_by(table.c.id)).all()
        for table in (
            Table(name, MetaData(), autoload_with=connection) for name in ("tune_studies", "tune_runs")
        )
    )
    owners = connection.execute(select(tables.artifacts.c.id, tables.artifacts.c.run_id)).all()
    _reshape(
        connection, old_columns=set(Table("tune_studies", MetaData(), autoload_with=connection).c.keys())
    )
    by_study = defaultdict(list)
    for row in old_runs:
        by_study[row.study_id].append(row)
    new_run_ids: dict[int, int] = {}
    for study in old_studies:
        _upgrade_study(connection, study, by_study[study.id])
        new_run_ids |= _upgrade_runs(connection, study, by_study[study.id])
    for artifact_id, old_run_id in owners:
        moved = tables.artifacts.update().where(tables.artifacts.c.id == artifact_id)
        connection.execute(moved.values(run_id=new_run_ids[old_run_id]))


def _reshape(connection: Connection, old_columns: set[str]) -> None:
    connection.exec_driver_sql("DROP TABLE tune_runs")
    for name in sorted(old_columns - set(tables.studies.c.keys())):
        connection.exec_driver_sql(f"ALTER TABLE tune_studies DROP COLUMN {name}")
    version_2.upgrade(connection)


def _upgrade_study(connection: Connection, study: Any, rows: list[Any]) -> None:
    token = uuid.uuid4().hex
    confirmation_id = _own_confirmation_id(connection, study, rows)
    if (
        optuna_studies.find_id(connection, study.name) == study.optuna_id
    ):  # else another client has deleted it
        optuna_studies.mark(connection, study.optuna_id, token)
    if confirmation_id is not None:
        optuna_studies.mark(connection, confirmation_id, token)
    rounds = len({row.slot for row in rows if row.phase == "confirm"})
    values = {
        "token": token,
        "confirmation_id": confirmation_id,
        "defaults": DEFAULTS,
        "flagged": None,  # it did not record which settings came from flags
        "stage": _stage(study),
        "pause": study.state if study.state in ("stopped", "halted") else None,
        "confirm_rounds": (study.confirm_runs or 0) if _stage(study) == "confirm" else rounds,
        "crashes_since": max((row.ended_at or 0 for row in rows if row.id <= study.crashes_after), default=0),
    }
    connection.execute(tables.studies.update().where(tables.studies.c.id == study.id), values)


def _stage(study: Any) -> str:
    if study.state == "finished":
        return "ended"
    if study.winner is not None:
        return "holdout"
    return "search" if study.confirm_runs is None else "confirm"


def _own_confirmation_id(connection: Connection, study: Any, rows: list[Any]) -> int | None:
    """It wrote into any Optuna study of that name. One with another's trials or objective is not ours."""
    optuna_id = optuna_studies.find_id(connection, f"{study.name} (confirmation)")
    if optuna_id is None or not (optuna_studies.objective_of(connection, optuna_id) or "").startswith(
        "cost ("
    ):
        return None
    ours = {row.trial_id for row in rows if row.phase != "search"}
    return optuna_id if ours and optuna_trials.ids_in(connection, optuna_id) <= ours else None


def _upgrade_runs(connection: Connection, study: Any, rows: list[Any]) -> dict[int, int]:
    """Returns the new run's id for each old row's."""
    slots = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.phase != "search"):
        slots[row.phase, row.slot].append(row)
    trial_ids: dict[int | None, int] = {}  # by number
    new_run_ids = {}
    for (phase, slot), tries in slots.items():
        last = tries[-1]
        shown = [optuna_trials.read_attributes(connection, row.trial_id) for row in tries]
        rewards = [_rewards(connection, study, row) for row in tries]
        result = {
            "study_id": study.id,
            "slot": slot,
            "rewards": rewards[-1],
            "cost": last.cost,
            "mean_cost": last.mean_cost,
        }
        if phase == "search":
            trial = {"optuna_id": last.trial_id, "number": last.number, "params": last.params}
            trial |= {"outcome": last.outcome, "reason": last.reason, "ended_at": last.ended_at}
            trial |= {"was_winner": last.number == study.winner}
            trial_ids[last.number] = _insert(connection, tables.trials, result | trial)
        run = {
            "trial_id": trial_ids.get(last.number if phase == "search" else last.subject),
            "phase": phase,
            "config": shown[-1].get("config", last.config),
            "holdout_score": last.holdout_score,
            **{key: shown[-1].get(key) for key in ("engine_reason", "versions", "metrics")},
            **({"outcome": last.outcome, "reason": last.reason} if last.outcome in COUNTED else {}),
        }
        run_id = _insert(connection, tables.runs, result | run)
        for row, attributes, reached in zip(tries, shown, rewards, strict=True):
            new_run_ids[row.id] = run_id
            _insert(connection, tables.attempts, _attempt(row, run_id, attributes, reached))
    return new_run_ids


def _attempt(row: Any, run_id: int, attributes: dict[str, Any], rewards: list[float]) -> dict[str, Any]:
    copied = ("study_id", "worker_id", "number", "outcome", "reason", "started_at", "ended_at")
    left_off = {"rewards": rewards, "metrics": attributes.get("metrics")}
    return {
        **{name: getattr(row, name) for name in copied},
        "id": uuid.uuid4().hex,
        "run_id": run_id,
        "optuna_id": row.trial_id,
        "resumed": attributes.get("resumed", False),
        "timesteps": attributes.get("timesteps"),
        "cpu_seconds": attributes.get("cpu_seconds"),
        "left_off": None if row.outcome in (None, *COUNTED) else left_off,
    }


def _rewards(connection: Connection, study: Any, row: Any) -> list[float]:
    """Those of a run that was open or lost are only in Optuna's tables, as costs."""
    if row.rewards is not None:
        return list(row.rewards)
    metric = study.document.get("evaluation", {}).get("metric")
    sign = 1 if isinstance(metric, dict) and metric.get("goal") == "minimize" else -1
    return [0.0 + sign * cost for cost in optuna_trials.read_curve(connection, row.trial_id)]


def _insert(connection: Connection, table: Table, values: dict[str, Any]) -> Any:
    return connection.execute(table.insert().returning(table.c.id), values).scalar_one()
