"""How far a study has got, and what it has found. These records are also the JSON that `status` prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tune.config.findings import unsilenced
from tune.config.scores import as_reward
from tune.errors import TuneError
from tune.search.lifecycle import plan
from tune.search.methods.rounds import rounds_of
from tune.search.results.confirmed import Confirmed, confirmed_of
from tune.storage import attempts, runs, studies, trials
from tune.storage.database import Database
from tune.storage.outcomes import HANDED_BACK, OPTUNA_STATES, count_settled
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy
from tune.storage.workers import WorkerStatus, workers_of


@dataclass(frozen=True)
class Best:
    trial: int
    cost: float
    reward: float


@dataclass(frozen=True)
class Status:
    name: str
    finished: bool
    state: studies.State
    stage: studies.Stage
    reason: str | None
    metric: str
    measure: str  # what a trial's score is: the metric, or its aggregate over the tasks
    budget: int | None
    runs_per_trial: int
    outcomes: dict[str, int]
    running: int
    extra_runs: int  # all that come after the search
    extra_runs_done: int
    seconds_left: float | None
    best: Best | None
    confirmed: Confirmed | None
    warnings: list[dict[str, str]]
    workers: list[WorkerStatus]

    @property
    def trials_done(self) -> int:
        return count_settled(self.outcomes)


def require_success(study: StoredStudy) -> None:
    if study.life.pause == "halted":
        raise TuneError(f"{study.name} halted: {study.life.reason}")
    if study.life.reason:
        raise TuneError(study.life.reason)


def read_status(db: Database, study: StoredStudy) -> Status:
    space, life = study.space, study.life
    settings = space.settings
    with db.reading():
        counts, handed_back = trials.count_outcomes(db, study.id), attempts.count_handed_back(db, study.id)
        later = runs.after_search(db, study.id)
        extra_runs, extra_runs_done = _extra_runs(study, counts, later)
        workers = workers_of(db, study.id, study.name)
        if life.state != "running":
            workers = [worker for worker in workers if worker.trial is not None]
        return Status(
            name=study.name,
            finished=life.state != "running",
            state=life.state,
            stage=life.stage,
            reason=life.reason,
            metric=settings.evaluation.metric.name,
            measure=space.tasks.measure(settings.evaluation.metric.name),
            budget=settings.budget.total_trials,
            runs_per_trial=space.tasks.runs_per_trial,
            outcomes={
                name: handed_back[name] if name in HANDED_BACK else counts[name] for name in OPTUNA_STATES
            },
            running=attempts.count_trials_running(db, study.id),
            extra_runs=extra_runs,
            extra_runs_done=extra_runs_done,
            seconds_left=_seconds_left(db, study, counts, extra_runs - extra_runs_done, workers),
            best=_best(db, study),
            confirmed=confirmed_of(db, study, later),
            warnings=unsilenced(study.warnings, settings.silence),
            workers=workers,
        )


def _best(db: Database, study: StoredStudy) -> Best | None:
    for trial in trials.best(db, study.id, 1):
        assert trial.cost is not None
        return Best(trial.number, trial.cost, as_reward(trial.cost, study.space.settings.evaluation))
    return None


def _extra_runs(study: StoredStudy, counts: Counter[str | None], later: Sequence[Run]) -> tuple[int, int]:
    """In all, and done. An earlier winner's runs are in neither."""
    settings, life, per_round = study.space.settings, study.life, len(study.space.tasks.names)
    own = [
        run
        for run in later
        if run.phase == "confirm" or (life.winner is not None and run.trial == life.winner)
    ]
    done = Counter(run.phase for run in own if run.outcome)
    rounds = plan.holdout_rounds(settings)
    if settings.confirm and life.winner is None:
        rounds["confirm"] = life.confirm_rounds
        if life.stage != "confirm":
            total_trials = settings.budget.total_trials or count_settled(counts)
            planned = len(rounds_of(later, "confirm")) + plan.planned_rounds(settings, total_trials)
            rounds["confirm"] = max(planned, life.confirm_rounds)
    planned_runs = Counter({phase: count * per_round for phase, count in rounds.items()})
    planned_runs["agent"] = sum(run.phase == "agent" for run in own)
    return (planned_runs | done).total(), done.total()


def _seconds_left(
    db: Database,
    study: StoredStudy,
    counts: Counter[str | None],
    extra_runs: int,
    workers: list[WorkerStatus],
) -> float | None:
    """From the mean length of the runs so far. Runs after the search are never pruned, so they take longer."""
    able = sum(not worker.silent and not worker.refusal for worker in workers)
    if study.life.state != "running" or not able or not counts["completed"]:
        return None
    spent, per_whole_run = attempts.search_lengths(db, study.id)
    budget, done = study.space.settings.budget, count_settled(counts)
    limits = [] if study.life.stage == "search" else [0.0]
    if budget.total_trials:
        limits.append(max(budget.total_trials - done - counts[None] / 2, 0) * spent / done / able)
    if budget.hours:
        limits.append(max(budget.hours * 3600 - attempts.searched_seconds(db, study.id), 0.0))
    return float(min(limits) + extra_runs * per_whole_run / able)
