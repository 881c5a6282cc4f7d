"""Record how an attempt ended, and with it its run and its trial, in the ledger and in Optuna as one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tune.core.objective import feasible, mean
from tune.runtime.lifecycle import retention
from tune.search import racing
from tune.search.rounds import task_scores
from tune.storage import attempts, runs, studies, trials
from tune.storage.attempts import Attempt
from tune.storage.database import MISSED_BEATS, Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.outcomes import HANDED_BACK, OPTUNA_STATES
from tune.storage.runs import Run
from tune.storage.studies import StoredStudy
from tune.storage.trials import Trial
from tune.study.space import SearchSpace

MAX_LOSSES = 3
_BY_ANOTHER_CLIENT = "another Optuna client ended this trial"


@dataclass(frozen=True)
class Ending:
    outcome: str
    reason: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)  # the attempt's steps and CPU time
    results: dict[str, Any] = field(default_factory=dict)  # further columns of the run
    attributes: dict[str, Any] = field(default_factory=dict)  # for Optuna's trial


def end_attempt(db: Database, attempt: Attempt, ending: Ending, wait: bool = True) -> str | None:
    """Returns the outcome that stands: an earlier one if it has ended already, and None if it is gone."""
    with db.transaction():
        study = studies.find_study(db, attempt.study_id, lock=True, wait=wait)
        if study is None and wait and attempts.lock_if_open(db, attempt):  # another client has deleted it
            attempts.close(db, attempt, "pruned", _BY_ANOTHER_CLIENT)
        if study is None or not attempts.lock_if_open(db, attempt, wait):
            stored = attempts.get(db, attempt.id)
            return stored.outcome if stored else None
        run = runs.get(db, attempt.run_id)
        outcome = _close(db, study, attempt, run, ending)
        retention.tidy(db, study)
    return outcome


def sweep(db: Database, connected_seconds: float) -> list[Attempt]:
    """End the attempts of silent workers as lost. It waits for no lock, since the caller has its own beat to keep."""
    return [
        attempt
        for attempt in attempts.of_silent_workers(db, connected_seconds)
        if end_attempt(
            db,
            attempt,
            Ending("lost", f"worker {attempt.worker_id} missed {MISSED_BEATS} heartbeats"),
            wait=False,
        )
    ]


def hand_back_open_trials(db: Database, study: StoredStudy) -> None:
    """When the search is cut short. More trials would open them again."""
    ending = Ending("interrupted", "the search was ended before it")
    attempts.lock_all_open(db, study.id)
    for trial in trials.unfinished(db, study.id):
        own = {run.id: run for run in runs.of_trials(db, [trial.id])}
        for attempt in attempts.of_runs(db, list(own)):
            if attempt.outcome is None:
                _close(db, study, attempt, own[attempt.run_id], ending)
        if (trial := trials.get(db, trial.id)).outcome is None:
            _end_trial(db, trial, ending.outcome, ending.reason, db.read_clock())


def _close(db: Database, study: StoredStudy, attempt: Attempt, run: Run, ending: Ending) -> str:
    trial = trials.get(db, run.trial_id) if run.phase == "search" and run.trial_id else None
    shown = optuna_trials.lock_if_running(db, attempt.optuna_id)
    ending = _as_it_counts(db, study.space, attempt, run, ending, shown, trial)
    outcome, reason = ending.outcome, db.storable(ending.reason)
    left_off = (
        {"rewards": run.rewards, "metrics": runs.details(db, run.id).metrics}
        if outcome in HANDED_BACK
        else None
    )
    now = attempts.close(db, attempt, outcome, reason, left_off=left_off, **ending.usage)
    if outcome not in HANDED_BACK:
        costs = _costs(run, study.space) if outcome == "completed" else {}
        runs.update(db, run.id, outcome=outcome, reason=reason, **costs, **ending.results)
        run = dataclasses.replace(run, outcome=outcome, reason=reason, **costs)
        if run.phase == "agent" and outcome != "completed":
            runs.update(db, run.id, agent_failed=True)
    if shown:
        optuna_trials.set_attributes(db, attempt.optuna_id, ending.attributes)
    if trial is None:
        _finish_mirror(db, attempt.optuna_id, outcome, reason, run.cost, run.rewards, study.space)
    elif trial.outcome is None:
        _settle_trial(db, study, trial, run, outcome, reason, now)
    return outcome


def _as_it_counts(
    db: Database,
    space: SearchSpace,
    attempt: Attempt,
    run: Run,
    ending: Ending,
    shown: bool,
    trial: Trial | None,
) -> Ending:
    outcome, reason = ending.outcome, ending.reason
    if not shown:
        cause = "another run ended its trial" if trial and trial.outcome else _BY_ANOTHER_CLIENT
        return Ending("pruned", cause, ending.usage)
    if outcome == "lost":
        losses = 1 + sum(earlier.outcome == "lost" for earlier in attempts.of_runs(db, [attempt.run_id]))
        if losses >= MAX_LOSSES:
            outcome, reason = "crashed", f"this config was lost {MAX_LOSSES} times; the last time, {reason}"
    elif outcome == "completed" and run.violations and all(run.violations):
        return Ending(
            "infeasible",
            _nearest_miss(run, runs.details(db, run.id), space),
            ending.usage,
            {},
            ending.attributes,
        )
    return dataclasses.replace(ending, outcome=outcome, reason=reason)


def _nearest_miss(run: Run, details: runs.Details, space: SearchSpace) -> str:
    assert run.rewards and run.violations
    evaluation, index = space.settings.evaluation, run.violations.index(min(run.violations))
    values = {name: curve[index] for name, curve in (details.metrics or {}).items()}
    values[evaluation.metric.name] = run.rewards[index]
    misses = [
        f"{'no number' if value is None else f'{value:.4g}'} where it needs {constraint.describe()}"
        for constraint in evaluation.constraints
        if constraint.excess(value := values[constraint.metric.name])
    ]
    return f"no evaluation kept within the constraints; the nearest had {', and '.join(misses)}"


def _costs(run: Run, space: SearchSpace) -> dict[str, Any]:
    evaluation, rewards = space.settings.evaluation, feasible(run.rewards or [], run.violations)
    return {
        "cost": evaluation.objective.cost_of(rewards),
        "mean_cost": evaluation.objective.as_cost(mean(rewards)),
    }


def _settle_trial(
    db: Database, study: StoredStudy, trial: Trial, run: Run, outcome: str, reason: str | None, now: float
) -> None:
    """The first run that does not complete ends its trial, and so does the last that does."""
    space, tasks = study.space, study.space.tasks
    alone = tasks.is_plain
    if outcome in HANDED_BACK and not alone:
        return
    if outcome != "completed":
        violation = min(run.violations) if outcome == "infeasible" and run.violations else None
        reason = f"on {run.task}, {reason}" if tasks.named else reason
        _end_trial(
            db,
            trial,
            outcome,
            reason,
            now,
            space,
            rewards=run.rewards if alone else None,
            violation=violation,
        )
        return
    own = [run] if alone else runs.of_trials(db, [trial.id])
    done = [other for other in own if other.outcome == "completed"]
    optuna_trials.set_attributes(db, trial.optuna_id, {"tasks": task_scores(done, space) or None})
    if len(done) == tasks.runs_per_trial:
        _end_trial(db, trial, outcome, None, now, space, **_aggregated(done, space))
    elif len(own) < tasks.runs_per_trial and racing.is_behind(done, leaders_runs(db, study), space):
        reason = f"behind the leading trials after {len(done)} of its {tasks.runs_per_trial} runs"
        _end_trial(db, trial, "pruned", reason, now)


def leaders_runs(db: Database, study: StoredStudy) -> list[Run]:
    return runs.of_trials(db, [trial.id for trial in trials.best(db, study.id, racing.LEADERS)])


def _aggregated(done: Sequence[Run], space: SearchSpace) -> dict[str, Any]:
    tasks, evaluation = space.tasks, space.settings.evaluation

    def cost(name: str) -> float:
        rewards = ((run.task, evaluation.objective.as_score(getattr(run, name))) for run in done)
        return evaluation.objective.as_cost(tasks.combined(rewards))

    at_each_evaluation = zip(*(run.rewards or [] for run in done), strict=True)
    names = [run.task for run in done]
    rewards = [tasks.combined(zip(names, values, strict=True)) for values in at_each_evaluation]
    return {"cost": cost("cost"), "mean_cost": cost("mean_cost"), "rewards": rewards}


def _end_trial(
    db: Database,
    trial: Trial,
    outcome: str,
    reason: str | None,
    now: float,
    space: SearchSpace | None = None,
    **results: Any,
) -> None:
    trial = trials.update(db, trial, outcome=outcome, reason=reason, ended_at=now, **results)
    if trial.violation is not None:
        optuna_trials.set_violation(db, trial.optuna_id, trial.violation)
    _finish_mirror(db, trial.optuna_id, outcome, reason, trial.cost, trial.rewards, space)


def _finish_mirror(
    db: Database,
    optuna_id: int,
    outcome: str,
    reason: str | None,
    cost: float | None,
    rewards: list[float] | None,
    space: SearchSpace | None,
) -> None:
    if optuna_trials.lock_if_running(db, optuna_id):
        if rewards and space:
            optuna_trials.set_curve(db, optuna_id, [space.objective.as_cost(reward) for reward in rewards])
        optuna_trials.set_attributes(db, optuna_id, {"outcome": outcome, "reason": reason})
        optuna_trials.finish(db, optuna_id, OPTUNA_STATES[outcome], cost)
