"""Record how an attempt ended, and with it its run and its trial, in the ledger and in Optuna as one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tune.core.ledger import RETRIED, Run, Trial
from tune.core.objective import feasible, mean
from tune.runtime.lifecycle import mirror, retention
from tune.search import racing
from tune.search.front import tasks_by_objective
from tune.search.rounds import task_scores
from tune.storage import attempts, runs, studies, trials
from tune.storage.attempts import Attempt
from tune.storage.database import MISSED_BEATS, Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.studies import StoredStudy
from tune.study.space import SearchSpace
from tune.study.tasks import Tasks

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


def interrupt_open_trials(db: Database, study: StoredStudy) -> None:
    """When the search is cut short. More trials would open them again."""
    ending = Ending("interrupted", "the search was ended before it")
    attempts.lock_all_open(db, study.id)
    for trial in trials.unfinished(db, study.id):
        own = {run.id: run for run in runs.of_trials(db, [trial.id])}
        for attempt in attempts.of_runs(db, list(own)):
            if attempt.outcome is None:
                _close(db, study, attempt, own[attempt.run_id], ending)
        if (trial := trials.get(db, trial.id)).outcome is None:
            _end_trial(db, study, trial, ending.outcome, ending.reason, db.read_clock())


def _close(db: Database, study: StoredStudy, attempt: Attempt, run: Run, ending: Ending) -> str:
    trial = trials.get(db, run.trial_id) if run.phase == "search" and run.trial_id else None
    shown = optuna_trials.lock_if_running(db, attempt.optuna_id)
    ending = _as_it_counts(db, study.space, attempt, run, ending, shown, trial)
    outcome, reason = ending.outcome, db.storable(ending.reason)
    details = runs.details(db, run.id)
    left_off = {"rewards": run.rewards, "metrics": details.metrics} if outcome in RETRIED else None
    now = attempts.close(db, attempt, outcome, reason, left_off=left_off, **ending.usage)
    results = ending.results | (_costs(run, study.space) if outcome == "completed" else {})
    if run.phase == "agent" and outcome != "completed":
        results["agent_failed"] = True
    if outcome not in RETRIED:
        runs.update(db, run.id, outcome=outcome, reason=reason, **results)
    run = dataclasses.replace(run, outcome=outcome, reason=reason, **results)
    if shown:
        facts = {name: ending.usage.get(name) for name in ("timesteps", "cpu_seconds")}
        facts |= {"metrics": details.metrics or None, "holdout_score": run.holdout_score}
        facts["versions"] = details.versions if outcome == "completed" else None
        mirror.show_run(db, study.space, attempt.optuna_id, run, facts)
        mirror.show(db, attempt.optuna_id, ending.attributes)
    if trial is None:
        mirror.finish(db, study.space, attempt.optuna_id, run)
    elif trial.outcome is None:
        _settle_trial(db, study, trial, run, now)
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
    for name in (other.name for other in space.objective.others if values.get(other.name) is None):
        return f"no evaluation had a number for the objective {name}"
    misses = [
        f"{'no number' if value is None else f'{value:.4g}'} where it needs {constraint.describe()}"
        for constraint in evaluation.constraints
        if constraint.excess(value := values[constraint.metric.name])
    ]
    return f"no evaluation kept within the constraints; the nearest had {', and '.join(misses)}"


def _costs(run: Run, space: SearchSpace) -> dict[str, Any]:
    rewards = feasible(run.rewards or [], run.violations)
    return {"cost": space.objective.cost_of(rewards), "mean_cost": space.objective.as_cost(mean(rewards))}


def _settle_trial(db: Database, study: StoredStudy, trial: Trial, run: Run, now: float) -> None:
    """The first run that does not complete ends its trial, and so does the last that does."""
    space, total = study.space, study.space.tasks.runs_per_trial
    if run.outcome != "completed":
        # No Optuna client should see a trial that runs on no worker, so a trial's only run takes it along.
        if run.outcome not in RETRIED or total == 1:
            reason = f"on {run.task}, {run.reason}" if run.task else run.reason
            violation = min(run.violations or [0]) if run.outcome == "infeasible" else None
            curves = _curves([run], space) if total == 1 and not violation else {}
            _end_trial(db, study, trial, run.outcome, reason, now, violation=violation, **curves)
        return
    own = runs.of_trials(db, [trial.id])
    done = [other for other in own if other.outcome == "completed"]
    mirror.show(db, trial.optuna_id, {"tasks": task_scores(done, space) or None})
    if len(done) == total:
        _end_trial(
            db, study, trial, "completed", None, now, **_curves(done, space), **_aggregated(done, space)
        )
        if trial.seconds:
            _retire_shorter(db, study)
    elif len(own) < total and not space.objective.others:  # The pruner alone races for a front.
        leaders = runs.of_trials(db, [each.id for each in trials.best(db, study.id, racing.LEADERS)])
        if racing.is_behind(done, leaders, space):
            reason = f"behind the leading trials after {len(done)} of its {total} runs"
            _end_trial(db, study, trial, "pruned", reason, now)


def _retire_shorter(db: Database, study: StoredStudy) -> None:
    """Only the longest trials stay completed, so that nothing ranks a short one beside them."""
    completed = trials.best(db, study.id, None)
    longest = max(trial.seconds or 0.0 for trial in completed)
    for trial in completed:
        if (trial.seconds or 0.0) < longest:
            reason = "shorter than later trials"
            mirror.retire(db, trials.update(db, trial, outcome="pruned", reason=reason))


def _aggregated(done: Sequence[Run], space: SearchSpace) -> dict[str, Any]:
    def cost(name: str) -> float:
        scores = ((run.task, space.objective.as_score(getattr(run, name))) for run in done)
        return space.objective.as_cost(space.tasks.combined(scores))

    return {"cost": cost("cost"), "mean_cost": cost("mean_cost")}


def _curves(own: Sequence[Run], space: SearchSpace) -> dict[str, Any]:
    """A trial's curve is the aggregate of its runs at each evaluation. One that ends sooner stays where it ended."""
    by_run: list[tuple[str | None, list[Any]]] = [
        (run.task, [run.rewards, *(run.other_curves or [])]) for run in own if run.rewards
    ]
    steps = range(max((len(curves[0]) for _, curves in by_run), default=0))

    def point(index: int, tasks: Tasks, step: int) -> float | None:
        scores = [(task, curves[index][min(step, len(curves[0]) - 1)]) for task, curves in by_run]
        known = [(task, score) for task, score in scores if score is not None]
        return tasks.combined(known) if len(known) == len(scores) else None

    by_objective = enumerate(tasks_by_objective(space.tasks, space.objective))
    first, *others = ([point(index, tasks, step) for step in steps] for index, tasks in by_objective)
    return {"rewards": first or None, "other_curves": others if first and others else None}


def _end_trial(
    db: Database,
    study: StoredStudy,
    trial: Trial,
    outcome: str | None,
    reason: str | None,
    now: float,
    **results: Any,
) -> None:
    trial = trials.update(db, trial, outcome=outcome, reason=reason, ended_at=now, **results)
    mirror.finish(db, study.space, trial.optuna_id, trial, trial.violation)
