"""How long a study's attempts took, by their workers' own count, in which a jump of the clock or a sleep is nothing."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, case, func, select

from tune.core.ledger import COUNTED
from tune.storage import tables
from tune.storage.database import MISSED_BEATS, Database, heartbeat_seconds

# Of a pause between attempts, as much counts as a worker needs to start.
COUNTED_PAUSE_SECONDS = 15.0
_attempt, _run = tables.attempts.c, tables.runs.c
_of_its_run = _run.id == _attempt.run_id


class RunLength(NamedTuple):
    trial_id: int | None
    task: str | None
    outcome: str | None
    seconds: float
    timesteps: int | None  # It has reached so many.
    planned: int | None  # As in a Run, it is None for the length of the search.


def _length(db: Database) -> ColumnElement[float]:
    by_clock = func.coalesce(_attempt.ended_at, db.now()) - _attempt.started_at
    # An open attempt has gone on since its worker last told of it, but not for long.
    at_most = func.coalesce(_attempt.seconds, 0) + MISSED_BEATS * heartbeat_seconds()
    while_open = case(
        (by_clock > at_most, at_most), (by_clock > _attempt.seconds, by_clock), else_=_attempt.seconds
    )
    # One that was stored without a count has only the clock, and ended long after its worker if it was lost.
    uncounted = case((_attempt.outcome == "lost", 0.0), else_=by_clock)
    return func.coalesce(case((_attempt.outcome.is_(None), while_open), else_=_attempt.seconds), uncounted)


def _spans(db: Database, study_id: int, *conditions: ColumnElement[bool]) -> list[tuple[float, float]]:
    query = select(_attempt.started_at, _length(db)).where(_attempt.study_id == study_id, *conditions)
    with db.reading() as connection:
        return [(start, start + length) for start, length in connection.execute(query)]


def _covered(spans: list[tuple[float, float]], counted_pause: float) -> float:
    total, covered_to = 0.0, min(spans, default=(0.0,))[0]
    for start, end in sorted(spans):
        total += min(max(start - covered_to, 0.0), counted_pause) + max(end - max(start, covered_to), 0.0)
        covered_to = max(covered_to, end)
    return total


def searched_seconds(db: Database, study_id: int) -> float:
    """The time during which at least one trial was running, so that pauses do not use up `hours`."""
    counted = _of_its_run, _run.phase == "search", _attempt.outcome.is_distinct_from("lost")
    return _covered(_spans(db, study_id, *counted), 0.0)


def worked_seconds(db: Database, study_id: int, created_at: float) -> float:
    """The time since the study was created, less its long pauses."""
    now = db.read_clock()
    return _covered([(created_at, created_at), *_spans(db, study_id), (now, now)], COUNTED_PAUSE_SECONDS)


def settled_search_seconds(db: Database, study_id: int) -> float:
    """The sum over the attempts that settled a trial's run."""
    query = select(func.sum(_length(db))).where(
        _attempt.study_id == study_id, _of_its_run, _run.phase == "search", _attempt.outcome.in_(COUNTED)
    )
    with db.reading() as connection:
        return connection.scalar(query) or 0.0


def _of_runs(db: Database, *conditions: ColumnElement[bool]) -> list[RunLength]:
    known = _run.trial_id, _run.task, _run.outcome
    # A carried trial took none of this study's time, and its CPU time stands for its length.
    seconds = func.coalesce(func.nullif(func.sum(_length(db)), 0), func.sum(_attempt.cpu_seconds), 0.0)
    query = select(*known, seconds, func.max(_attempt.timesteps), _run.timesteps).where(
        _of_its_run, *conditions
    )
    with db.reading() as connection:
        return [RunLength(*row) for row in connection.execute(query.group_by(_run.id, *known))]


def of_trials(db: Database, trial_ids: list[int]) -> list[RunLength]:
    """Their completed runs, in the search and after it."""
    return _of_runs(db, _run.trial_id.in_(trial_ids), _run.phase != "baseline", _run.outcome == "completed")


def of_baseline(db: Database, study_id: int) -> list[RunLength]:
    return _of_runs(db, _run.study_id == study_id, _run.phase == "baseline", _run.trial_id.is_not(None))
