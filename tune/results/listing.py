"""A study's trials and runs, read from the ledger. These records are also the JSON of `trials` and `runs`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from optuna.trial import FrozenTrial, TrialState

from tune.core.objective import feasible, mean
from tune.results.recorded import metrics_at_score
from tune.search.rounds import task_scores
from tune.storage import attempts, runs, trials
from tune.storage.attempts import Attempt
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.optuna.trials import GUIDE_NOTE
from tune.storage.outcomes import HANDED_BACK
from tune.storage.runs import Details
from tune.storage.studies import StoredStudy
from tune.study.space import SearchSpace

Item = TypeVar("Item")


@dataclass(frozen=True)
class Trial:
    number: int
    state: str
    """Optuna's."""
    outcome: str | None
    """It is null while the trial runs."""
    reason: str | None
    cost: float | None
    rewards: list[float]
    """The score at each evaluation. With tasks, it is their aggregate."""
    best_reward: float | None
    """The best of those that keep the constraints."""
    params: dict[str, Any]
    tasks: dict[str, float]
    """Each task's score."""
    config: dict[str, Any] | None
    """The resolved config."""
    seed: int | None
    timesteps: int | None
    cpu_seconds: float | None
    worker: str | None
    engine_reason: str | None
    """Why `config.engine` was chosen."""
    metrics: dict[str, list[float | None]]
    """Each further metric, at each evaluation."""
    recorded: dict[str, float]
    """Each further metric, at the evaluations that give the score."""
    retry_of: int | None
    """The trial that it repeats."""
    resumed: bool
    """Whether it began from a checkpoint."""


@dataclass(frozen=True)
class Run:
    phase: runs.Phase
    """An `agent` run only trains the winner's agent again."""
    trial: int | None
    """For a baseline, it is the winner that it stands beside, or null once another baseline has replaced
    it."""
    task: str | None
    seed: int | None
    outcome: str | None
    reason: str | None
    score: float | None
    """On the test episodes, by `evaluation.score`."""
    holdout_score: float | None
    rewards: list[float]
    steps: list[int] | None
    """At each evaluation. Runs that 0.1.0 made have none."""
    metrics: dict[str, list[float | None]]
    holdout_metrics: dict[str, float | None]
    cpu_seconds: float | None
    """Over all its attempts but lost ones. The next three split it."""
    startup_cpu_seconds: float | None
    training_cpu_seconds: float | None
    evaluation_cpu_seconds: float | None
    attempts: int
    worker: str
    """That of its last attempt."""


@dataclass(frozen=True)
class Ledger:
    trials: list[trials.Trial]
    runs: list[runs.Run]
    details: dict[int, Details]  # by the run's id
    attempts: dict[int, list[Attempt]]  # likewise


def read_ledger(db: Database, study: StoredStudy, configs: bool = True) -> Ledger:
    """In this order, so that whatever one part names is in the next, although workers go on writing."""
    with db.reading():
        tries = attempts.all_of(db, study.id)
        known = _grouped((attempt.run_id, attempt) for attempt in tries)
        own_runs = [run for run in runs.all_of(db, study.id) if run.id in known]
        return Ledger(trials.all_of(db, study.id), own_runs, runs.all_details(db, study.id, configs), known)


def _grouped(pairs: Iterable[tuple[Any, Item]]) -> dict[Any, list[Item]]:
    groups: dict[Any, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def _total(values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return round(sum(known), 3) if known else None


def list_runs(ledger: Ledger, space: SearchSpace) -> list[Run]:
    return [_run(run, ledger.details[run.id], ledger.attempts[run.id], space) for run in ledger.runs]


def _run(run: runs.Run, details: Details, tries: Sequence[Attempt], space: SearchSpace) -> Run:
    split = [attempt for attempt in tries if None not in (attempt.cpu_seconds, attempt.startup_seconds)]
    cpu = _total(attempt.cpu_seconds for attempt in tries)
    evaluation = _total(attempt.evaluation_seconds for attempt in split)
    training = _total(
        max((each.cpu_seconds or 0) - (each.startup_seconds or 0) - (each.evaluation_seconds or 0), 0)
        for each in split
    )
    return Run(
        phase=run.phase,
        trial=run.trial,
        task=run.task,
        seed=(details.config or {}).get("seed"),
        outcome=run.outcome or tries[-1].outcome,
        reason=run.reason or tries[-1].reason,
        score=None if run.cost is None else space.objective.as_score(run.cost),
        holdout_score=run.holdout_score,
        rewards=run.rewards or [],
        steps=details.steps if run.rewards else [],
        metrics=details.metrics or {},
        holdout_metrics=run.holdout_metrics or {},
        cpu_seconds=cpu,
        # An attempt that ended before its training began was all start-up.
        startup_cpu_seconds=round(max(cpu - training - evaluation, 0), 3) if split else None,
        training_cpu_seconds=training,
        evaluation_cpu_seconds=evaluation,
        attempts=len(tries),
        worker=tries[-1].worker_id,
    )


def list_trials(db: Database, study: StoredStudy, configs: bool = True) -> list[Trial]:
    """One for each of Optuna's numbers, so a trial that was handed back is also listed under its earlier ones."""
    with db.reading():
        states = optuna_trials.states(db, study.optuna_id)
        ledger = read_ledger(db, study, configs)
        by_trial = _grouped((run.trial_id, run) for run in ledger.runs if run.phase == "search")
        found: dict[int, Trial] = {}
        for trial in ledger.trials:
            own = by_trial.get(trial.id, [])
            by_number = _grouped(
                (attempt.number, attempt) for run in own for attempt in ledger.attempts[run.id]
            )
            earlier = None
            for number in sorted(by_number.keys() & states.keys()):
                found[number] = _trial(
                    trial, own, by_number[number], ledger, study.space, states[number], earlier, configs
                )
                earlier = number
        for number in states.keys() - found.keys():
            found[number] = _foreign(optuna_trials.read(db, study.optuna_id, number), study.space)
    return [found[number] for number in sorted(found)]


def _trial(
    trial: trials.Trial,
    own: list[runs.Run],
    tries: list[Attempt],
    ledger: Ledger,
    space: SearchSpace,
    state: str,
    earlier: int | None,
    with_config: bool,
) -> Trial:
    last, details = max(tries, key=lambda attempt: attempt.started_at), ledger.details[own[0].id]
    alone, current = space.tasks.is_plain, last.number == trial.number
    curves = last.left_off or {"rewards": own[0].rewards, "metrics": details.metrics}
    rewards = (curves["rewards"] if alone else trial.rewards if current else None) or []
    config, seed = details.config if with_config else None, (details.config or {}).get("seed")
    if with_config and space.tasks.named and seed is not None and trial.params is not None:
        trained = {run.task: ledger.details[run.id].config for run in own if not run.repeat}
        config = space.document_of(trial.params, seed, trained)
    return Trial(
        number=last.number,
        state=state,
        outcome=trial.outcome if current else last.outcome if last.outcome in HANDED_BACK else "interrupted",
        reason=trial.reason if current else last.reason,
        cost=trial.cost if current and trial.outcome == "completed" else None,
        rewards=rewards,
        best_reward=_best(feasible(rewards, own[0].violations if alone and current else None), space),
        params=trial.params or {},
        tasks=task_scores(own, space) if current else {},
        config=config,
        seed=seed,
        timesteps=_total(
            attempt.timesteps for attempt in tries if alone or attempt.outcome not in HANDED_BACK
        ),
        cpu_seconds=_total(attempt.cpu_seconds for attempt in tries),
        worker=last.worker_id,
        engine_reason=details.engine_reason,
        metrics=(curves["metrics"] if alone else None) or {},
        recorded=_recorded(own, ledger, space) if current else {},
        retry_of=earlier,
        resumed=any(attempt.resumed for attempt in tries),
    )


def _recorded(own: Sequence[runs.Run], ledger: Ledger, space: SearchSpace) -> dict[str, float]:
    """The means over a trial's runs."""
    values = _grouped(
        pair
        for run in own
        for pair in metrics_at_score(
            space.objective, run.rewards or [], run.violations, ledger.details[run.id].metrics or {}
        ).items()
    )
    return {name: mean(each) for name, each in values.items()}


def _best(rewards: list[float], space: SearchSpace) -> float | None:
    return max(rewards, key=lambda reward: space.tasks.sign * reward, default=None)


def _foreign(trial: FrozenTrial, space: SearchSpace) -> Trial:
    """One that another Optuna client has enqueued or added, or that was carried over to guide the sampler."""
    unknown: dict[str, Any] = dict.fromkeys(Trial.__dataclass_fields__)
    evaluation = space.settings.evaluation
    rewards = [evaluation.objective.as_score(cost) for _, cost in sorted(trial.intermediate_values.items())]
    known: dict[str, Any] = {
        "number": trial.number,
        "state": trial.state.name,
        "cost": trial.value if trial.state == TrialState.COMPLETE else None,
        "reason": trial.user_attrs.get("reason") if GUIDE_NOTE in trial.system_attrs else None,
        "rewards": rewards,
        "best_reward": _best(rewards, space),
        "params": trial.params,
        "tasks": {},
        "metrics": {},
        "recorded": {},
        "resumed": False,
    }
    return Trial(**unknown | known)
