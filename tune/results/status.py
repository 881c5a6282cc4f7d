"""How far a study has got, and what it has found. These records are also the JSON that `status` prints."""

from dataclasses import dataclass, field

from tune.core.errors import TuneError
from tune.core.findings import repairs_in, unsilenced
from tune.core.ledger import RETRIED, Stage, State, count_settled
from tune.results import progress
from tune.results.confirmed import Confirmed, read_confirmation
from tune.results.front import Member, read_front
from tune.results.references import References, references_of
from tune.storage import attempts, runs, trials
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.outcomes import OPTUNA_STATES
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
    """It is true in any state but `running`."""
    state: State
    stage: Stage
    reason: str | None
    """Why the study failed, if it did."""
    metric: str
    measure: str
    """What a trial's score is called: the metric, or its aggregate over the tasks."""
    budget: int | None
    """The total of trials."""
    runs_per_trial: int
    """Tasks times seeds."""
    outcomes: dict[str, int]
    """The count of each outcome. `lost` and `interrupted` count attempts."""
    carried: int
    """Trials that came through `--keep-trials`. They are in no other count."""
    running: int
    extra_runs: int
    """Confirmation, holdout and baseline runs."""
    extra_runs_done: int
    seconds_left: float | None
    """An estimate."""
    best: Best | None
    confirmed: Confirmed | None
    """It is null until the holdout has ended, and where nothing was learnt."""
    warnings: list[dict[str, str]]
    """Each has a `code` and a `message`."""
    workers: list[WorkerStatus]
    references: References | None = None
    repairs: list[str] = field(default_factory=list)
    """What the check found that runs must mend in the env."""
    objectives: dict[str, str] = field(default_factory=dict)
    """The goal of each, if there are several."""
    front: list[Member] = field(default_factory=list)
    """The trials that no other beats in every objective."""
    sampled: bool = False
    """Whether the winner, or else the best trial, was tested with sampled actions."""

    @property
    def trials_done(self) -> int:
        return count_settled(self.outcomes)

    @property
    def learnt_nothing(self) -> bool:
        return any(warning["code"] == "nothing-learnt" for warning in self.warnings)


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
        extra_runs, extra_runs_done = progress.extra_runs(study, counts, later)
        carried = trials.count_outcomes(db, study.id, carried=True)
        left_out = progress.left_out(study, counts, later, (counts + carried)["completed"])
        confirmed, unlearnt = read_confirmation(db, study, later)
        no_winner = [{"code": "nothing-learnt", "message": unlearnt}] if unlearnt else []
        workers = workers_of(db, study.id, study.name)
        if life.state != "running":
            workers = [worker for worker in workers if worker.trial is not None]
        goes_on = life.state == "running" and any(not each.silent and not each.refusal for each in workers)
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
            outcomes={name: handed_back[name] if name in RETRIED else counts[name] for name in OPTUNA_STATES},
            carried=optuna_trials.count_carried(db, study.optuna_id),
            running=attempts.count_trials_running(db, study.id),
            extra_runs=extra_runs,
            extra_runs_done=extra_runs_done,
            seconds_left=progress.seconds_left(db, study, counts, later) if goes_on else None,
            best=(best := _best(db, study)),
            confirmed=confirmed,
            references=references_of(study.references, space),
            warnings=unsilenced([*study.warnings, *left_out, *no_winner], settings.silence),
            workers=workers,
            objectives={each.name: each.goal for each in settings.evaluation.objectives},
            front=read_front(db, study, later),
            repairs=repairs_in(study.warnings),
            sampled=best is not None and _was_sampled(db, study, (confirmed or best).trial),
        )


def _best(db: Database, study: StoredStudy) -> Best | None:
    for trial in trials.best(db, study.id, 1):
        assert trial.cost is not None
        return Best(trial.number, trial.cost, study.space.objective.as_score(trial.cost))
    return None


def _was_sampled(db: Database, study: StoredStudy, number: int) -> bool:
    trial = trials.numbered(db, study.id, number)
    own = runs.of_trials(db, [trial.id]) if trial else []
    configs = (runs.details(db, run.id).config or {} for run in own if not run.repeat)
    return any(config.get("evaluation", {}).get("deterministic") is False for config in configs)
