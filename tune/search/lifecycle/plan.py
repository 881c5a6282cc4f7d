"""Decide what a study needs next: a trial, a confirmation run, a holdout run, or nothing.

There is no coordinator. Whoever holds the study's lock reads the ledger and decides.
"""

import math
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select

from tune.search.methods import finalists
from tune.storage import runs
from tune.storage.database import Database
from tune.storage.runs import Phase, Run, column, of_phase
from tune.storage.studies import State, StoredStudy, update_study

CRASHES_TO_HALT = 3


@dataclass(frozen=True)
class Start:
    phase: Phase
    subject: int | None = None
    retry: Run | None = None


@dataclass(frozen=True)
class Wait:
    """Other workers hold the remaining runs, and may yet lose them."""


@dataclass(frozen=True)
class End:
    state: State
    reason: str | None = None


def next_step(db: Database, study: StoredStudy) -> Start | Wait | End:
    settings = study.space.settings
    search = runs.tally(db, of_phase(study.id, "search"))
    if not search.outcomes["completed"] and (cause := _repeated_crash(db, study)):
        return End(
            "halted", f"{CRASHES_TO_HALT} trials in a row crashed and none has completed. The last: {cause}"
        )
    total = 0 if study.search_closed or _out_of_time(db, study) else settings.budget.total_trials or math.inf
    if search.settled + search.open < total:
        return Start("search", retry=_awaiting_retry(db, of_phase(study.id, "search")))
    if search.open:
        return Wait()
    if not search.outcomes["completed"]:
        return End("finished", _why_none_completed(db, study, search))
    if settings.confirm is None:
        return End("finished")
    if study.winner is None:
        if step := _confirmation_step(db, study, search):
            return step
        study = update_study(db, study, winner=finalists.choose_winner(*curves(db, study)))
    return _holdout_step(db, study) or End("finished", _why_no_holdout_score(db, study))


def planned_confirm_runs(study: StoredStudy, trials: int) -> int:
    confirm = study.space.settings.confirm
    if confirm is None:
        return 0
    return finalists.default_runs(trials) if confirm.runs is None else confirm.runs


def holdout_phases(study: StoredStudy) -> dict[Phase, int]:
    """How many runs each phase after the winner's choice has."""
    confirm = study.space.settings.confirm
    if confirm is None:
        return {}
    phases: list[Phase] = ["holdout", "baseline"] if confirm.baseline else ["holdout"]
    return dict.fromkeys(phases, confirm.holdout)


def _confirmation_step(db: Database, study: StoredStudy, search: runs.Tally) -> Start | Wait | None:
    in_phase = of_phase(study.id, "confirm")
    tally = runs.tally(db, in_phase)
    total = study.confirm_runs
    if total is None:
        total = tally.settled + planned_confirm_runs(study, search.settled)
        update_study(db, study, confirm_runs=total)
    if (left := total - tally.settled - tally.open) > 0:
        if retry := _awaiting_retry(db, in_phase):
            return Start("confirm", retry.subject, retry)
        running = Counter(run.subject or 0 for run in runs.find_runs(db, in_phase, column.outcome.is_(None)))
        subject = finalists.next_to_confirm(*curves(db, study), running, left)
        if subject is not None:
            return Start("confirm", subject)
    return Wait() if tally.open else None


def _holdout_step(db: Database, study: StoredStudy) -> Start | Wait | None:
    step = None
    for phase, total in holdout_phases(study).items():
        in_phase = of_phase(study.id, phase, study.winner)
        tally = runs.tally(db, in_phase)
        if tally.settled + tally.open < total:
            return Start(phase, study.winner, _awaiting_retry(db, in_phase))
        step = Wait() if tally.open else step
    return step


def curves(db: Database, study: StoredStudy) -> tuple[dict[int, list[float]], dict[int, list[list[float]]]]:
    """The completed trials' curves and their confirmation runs', turned so that higher is better."""
    sign = study.space.settings.evaluation.metric.sign
    query = select(column.phase, column.number, column.subject, column.outcome, column.rewards).where(
        (of_phase(study.id, "search") & (column.outcome == "completed"))
        | (of_phase(study.id, "confirm") & column.outcome.in_(runs.COUNTED))
    )
    search: dict[int, list[float]] = {}
    reruns: dict[int, list[list[float]]] = {}
    with db.reading() as connection:
        for row in connection.execute(query.order_by(column.id)):
            curve = [sign * reward for reward in row.rewards] if row.outcome == "completed" else []
            if row.phase == "search":
                search[row.number] = curve
            else:
                reruns.setdefault(row.subject, []).append(curve)
    return search, reruns


def _awaiting_retry(db: Database, in_phase: ColumnElement[bool]) -> Run | None:
    return next(iter(runs.find_runs(db, in_phase, column.awaits_retry, limit=1)), None)


def _latest_counted(db: Database, study: StoredStudy, count: int, after: int = 0) -> list[Run]:
    conditions = (of_phase(study.id, "search"), column.outcome.in_(runs.COUNTED), column.id > after)
    return runs.find_runs(db, *conditions, order=(column.ended_at.desc(),), limit=count)


def _repeated_crash(db: Database, study: StoredStudy) -> str | None:
    latest = _latest_counted(db, study, CRASHES_TO_HALT, study.crashes_after)
    return latest[0].reason if [run.outcome for run in latest] == ["crashed"] * CRASHES_TO_HALT else None


def _why_none_completed(db: Database, study: StoredStudy, search: runs.Tally) -> str:
    counts = ", ".join(f"{search.outcomes[name]} {name}" for name in runs.COUNTED if search.outcomes[name])
    last = "".join(f" The last: {run.reason}" for run in _latest_counted(db, study, 1))
    return f"No trial completed ({counts or 'none ran'}).{last}"


def _why_no_holdout_score(db: Database, study: StoredStudy) -> str | None:
    ended = runs.find_runs(db, of_phase(study.id, "holdout", study.winner), column.outcome.in_(runs.COUNTED))
    if ended and all(run.holdout_score is None for run in ended):
        return (
            f"No holdout run of the winner, trial {study.winner}, gave a score. The last: {ended[-1].reason}"
        )
    return None


def _out_of_time(db: Database, study: StoredStudy) -> bool:
    hours = study.space.settings.budget.hours
    return hours is not None and searched_seconds(db, study) >= hours * 3600


def searched_seconds(db: Database, study: StoredStudy) -> float:
    """The time during which at least one trial was running, so that pauses do not use up `hours`."""
    # A lost run ends only when it is swept, which may be days after its fleet died.
    counted = of_phase(study.id, "search") & column.outcome.is_distinct_from("lost")
    query = select(column.started_at, func.coalesce(column.ended_at, db.now())).where(counted)
    total, covered_to = 0.0, 0.0
    with db.reading() as connection:
        for start, end in connection.execute(query.order_by(column.started_at)):
            total += max(end - max(start, covered_to), 0.0)
            covered_to = max(covered_to, end)
    return total
