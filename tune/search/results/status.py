"""What a study has found so far. These records are also the JSON that the commands print."""

from dataclasses import dataclass
from typing import Any

from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import func, select

from tune.config.schema import Evaluation
from tune.config.scores import as_reward
from tune.errors import TuneError
from tune.search.lifecycle import plan as planning
from tune.search.methods import intervals
from tune.storage import runs, studies
from tune.storage.database import Database
from tune.storage.runs import Phase, column, of_phase
from tune.storage.studies import StoredStudy
from tune.storage.workers import WorkerStatus, workers_of


@dataclass(frozen=True)
class Trial:
    number: int
    state: str
    outcome: str | None
    reason: str | None
    cost: float | None
    rewards: list[float]
    params: dict[str, Any]
    config: dict[str, Any] | None
    seed: int | None
    timesteps: int | None
    cpu_seconds: float | None
    worker: str | None
    engine_reason: str | None
    metrics: dict[str, list[float | None]]
    retry_of: int | None
    resumed: bool


@dataclass(frozen=True)
class Best:
    trial: int
    cost: float
    reward: float


@dataclass(frozen=True)
class Holdout:
    mean: float | None
    interval: tuple[float, float] | None
    scores: list[float]
    failed: int  # runs that gave no score


@dataclass(frozen=True)
class Confirmed(Holdout):
    trial: int
    baseline: Holdout | None
    verdict: intervals.Verdict | None


@dataclass(frozen=True)
class Status:
    name: str
    finished: bool
    state: studies.State
    reason: str | None
    metric: str
    budget: int | None
    outcomes: dict[str, int]
    running: int
    extra_runs: int  # confirmation and holdout runs in all
    extra_runs_done: int
    seconds_left: float | None
    best: Best | None
    confirmed: Confirmed | None
    workers: list[WorkerStatus]

    @property
    def trials_done(self) -> int:
        return sum(self.outcomes[outcome] for outcome in runs.COUNTED)


def require_success(study: StoredStudy) -> None:
    if study.state == "halted":
        raise TuneError(f"{study.name} halted: {study.reason}")
    if study.reason:
        raise TuneError(study.reason)


def read_trials(db: Database, study: StoredStudy) -> list[Trial]:
    with db.reading():
        frozen = db.optuna.get_all_trials(study.optuna_id, deepcopy=False)
    return [_record(trial, study.space.settings.evaluation) for trial in frozen]


def _record(trial: FrozenTrial, evaluation: Evaluation) -> Trial:
    attributes = trial.user_attrs
    copied = (
        "outcome",
        "reason",
        "config",
        "seed",
        "timesteps",
        "cpu_seconds",
        "worker",
        "engine_reason",
        "retry_of",
    )
    return Trial(
        number=trial.number,
        state=trial.state.name,
        cost=trial.value if trial.state == TrialState.COMPLETE else None,
        rewards=[as_reward(cost, evaluation) for _, cost in sorted(trial.intermediate_values.items())],
        params=trial.params,
        metrics=attributes.get("metrics", {}),
        resumed=attributes.get("resumed", False),
        **{name: attributes.get(name) for name in copied},
    )


def read_status(db: Database, study: StoredStudy) -> Status:
    settings = study.space.settings
    with db.reading():
        search = runs.tally(db, of_phase(study.id, "search"))
        extra_runs, extra_runs_done = _extra_runs(db, study, search)
        workers = workers_of(db, study.id, study.name)
        if study.state != "running":
            workers = [worker for worker in workers if worker.trial is not None]
        return Status(
            name=study.name,
            finished=study.state != "running",
            state=study.state,
            reason=study.reason,
            metric=settings.evaluation.metric.name,
            budget=settings.budget.total_trials,
            outcomes={outcome: search.outcomes[outcome] for outcome in runs.OPTUNA_STATES},
            running=search.open,
            extra_runs=extra_runs,
            extra_runs_done=extra_runs_done,
            seconds_left=_seconds_left(db, study, search, extra_runs - extra_runs_done, workers),
            best=_best(db, study),
            confirmed=read_confirmed(db, study),
            workers=workers,
        )


def _best(db: Database, study: StoredStudy) -> Best | None:
    for run in runs.best_runs(db, study.id, 1):
        assert run.cost is not None
        return Best(run.number, run.cost, as_reward(run.cost, study.space.settings.evaluation))
    return None


def _extra_runs(db: Database, study: StoredStudy, search: runs.Tally) -> tuple[int, int]:
    done = runs.tally(db, of_phase(study.id, "confirm")).settled
    if study.winner is not None or study.space.settings.confirm is None:
        total = done
    elif study.confirm_runs is None:
        trials = study.space.settings.budget.total_trials or search.settled
        total = done + planning.planned_confirm_runs(study, trials)
    else:
        total = study.confirm_runs
    for phase, planned in planning.holdout_phases(study).items():
        settled = (
            0 if study.winner is None else runs.tally(db, of_phase(study.id, phase, study.winner)).settled
        )
        total, done = total + max(planned, settled), done + settled
    return total, done


def _seconds_left(
    db: Database, study: StoredStudy, search: runs.Tally, extra_runs: int, workers: list[WorkerStatus]
) -> float | None:
    """From the mean length of the runs so far. Runs after the search are never pruned, so they take longer."""
    able = sum(not worker.silent and not worker.refusal for worker in workers)
    if study.state != "running" or not able or not search.outcomes["completed"]:
        return None
    length = select(func.avg(column.ended_at - column.started_at)).where(of_phase(study.id, "search"))
    with db.reading() as connection:
        per_trial = connection.scalar(length.where(column.outcome.in_(runs.COUNTED))) or 0.0
        per_whole_run = connection.scalar(length.where(column.outcome == "completed")) or 0.0
    budget = study.space.settings.budget
    limits = [0.0] if study.search_closed else []
    if budget.total_trials:
        limits.append(max(budget.total_trials - search.settled - search.open / 2, 0) * per_trial / able)
    if budget.hours:
        limits.append(max(budget.hours * 3600 - planning.searched_seconds(db, study), 0.0))
    return float(min(limits) + extra_runs * per_whole_run / able)


def read_confirmed(db: Database, study: StoredStudy) -> Confirmed | None:
    """None until the winner is chosen and its holdout runs have all ended."""
    if study.winner is None:
        return None
    planned = planning.holdout_phases(study)
    winner, baseline = (_holdout(db, study, phase) for phase in ("holdout", "baseline"))
    if len(winner.scores) + winner.failed < planned.get("holdout", 0):
        return None
    if len(baseline.scores) + baseline.failed < planned.get("baseline", 1):
        return Confirmed(**vars(winner), trial=study.winner, baseline=None, verdict=None)
    sign = study.space.settings.evaluation.metric.sign
    verdict = intervals.compare(*([sign * score for score in side.scores] for side in (winner, baseline)))
    return Confirmed(**vars(winner), trial=study.winner, baseline=baseline, verdict=verdict)


def _holdout(db: Database, study: StoredStudy, phase: Phase) -> Holdout:
    ended = runs.find_runs(
        db, of_phase(study.id, phase, study.winner), column.outcome.in_(runs.COUNTED), order=(column.slot,)
    )
    scores = [run.holdout_score for run in ended if run.holdout_score is not None]
    mean, interval = intervals.mean_interval(scores) if scores else (None, None)
    return Holdout(mean, interval, scores, len(ended) - len(scores))
