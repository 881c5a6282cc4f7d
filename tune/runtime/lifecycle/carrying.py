"""Give a new study a start from an old one: its best configs to run first, or its trials as history."""

import dataclasses
import logging

from optuna.trial import TrialState

from tune.runtime.lifecycle.old_study import OldStudy, OldTrial
from tune.search.scales import stored_distribution, typed
from tune.storage import attempts, runs, trials
from tune.storage.database import Database
from tune.storage.optuna import trials as optuna_trials
from tune.storage.optuna.trials import CARRIED_NOTE, GUIDE_NOTE, Started
from tune.storage.outcomes import OPTUNA_STATES
from tune.storage.studies import StoredStudy
from tune.study.region import Params

log = logging.getLogger("tune")
HEAD_START_CONFIGS = 5


def head_start(old: OldStudy, keep_trials: bool) -> list[Params]:
    """The best configs, unless they come with scores that count. New parameters are sampled."""
    queue: list[Params] = []
    for trial in old.fitting:
        if trial.completed and trial.params not in queue and len(queue) < HEAD_START_CONFIGS:
            queue.append(trial.params)
    if keep_trials:
        scored = [trial.params for trial in old.fitting if trial.comparable]
        queue = [params for params in queue if params not in scored]
    if queue or not keep_trials:
        report = log.info if queue else log.warning
        report("%d of the best configs of %s fit this study, and run first.", len(queue), old.name)
    return queue


def carry_trials(db: Database, old: OldStudy, study: StoredStudy) -> None:
    """In the transaction that creates the study. Their slots lie below 0, outside the budget."""
    for index, trial in enumerate(sorted(old.fitting, key=lambda trial: trial.number)):
        mirror, known = optuna_trials.start(db, study.optuna_id), study.space.distributions
        described = {
            name: (stored_distribution(known[name]), typed(known[name], value))
            for name, value in trial.params.items()
        }
        optuna_trials.set_params(db, mirror.optuna_id, described)
        optuna_trials.set_note(db, mirror.optuna_id, CARRIED_NOTE, old.size)
        reason = f"carried from trial {trial.number} of {old.name}"
        if trial.comparable:
            _carry_whole(db, study, trial.comparable, trial.params, index - len(old.fitting), mirror, reason)
        else:
            _carry_as_guide(db, trial, mirror, reason)
    whole = sum(trial.comparable is not None for trial in old.fitting)
    report = log.info if old.fitting else log.warning
    report(
        "%d of the %d trials of %s fit this study, and are carried over.",
        len(old.fitting),
        old.size,
        old.name,
    )
    if guides := len(old.fitting) - whole:
        log.info(
            "%d of them guide the sampler but cannot win, since their scores are not comparable.", guides
        )


def _carry_as_guide(db: Database, trial: OldTrial, mirror: Started, reason: str) -> None:
    """With neither a value nor a curve, so that no ranking and no pruner sees it."""
    reason = f"{reason}, only to guide the sampler"
    optuna_trials.set_note(db, mirror.optuna_id, GUIDE_NOTE, trial.merit)
    optuna_trials.set_attributes(db, mirror.optuna_id, {"reason": db.storable(reason)})
    optuna_trials.finish(db, mirror.optuna_id, TrialState.PRUNED)


def _carry_whole(
    db: Database,
    study: StoredStudy,
    old: trials.Trial,
    params: Params,
    slot: int,
    mirror: Started,
    reason: str,
) -> None:
    results = {name: getattr(old, name) for name in ("outcome", "rewards", "cost", "mean_cost", "violation")}
    results["reason"] = db.storable("; ".join(filter(None, [reason, old.reason])))
    trial = trials.update(db, trials.add(db, study.id, slot, *mirror), params=params, ended_at=0.0, **results)
    for run in runs.of_trials(db, [old.id]):
        run_id = runs.copy(db, run.id, study_id=study.id, trial_id=trial.id, slot=slot)
        # One attempt stands for them all. It took none of this study's time.
        tries = attempts.of_runs(db, [run.id])
        last = dataclasses.replace(tries[-1], resumed=any(each.resumed for each in tries))
        attempts.copy(db, last, study_id=study.id, run_id=run_id, seconds=0.0, **mirror._asdict())
    with db.reading() as connection:
        attributes = optuna_trials.read_attributes(connection, old.optuna_id)
    optuna_trials.set_attributes(
        db, mirror.optuna_id, attributes | {"reason": trial.reason, "retry_of": None}
    )
    costs = [study.space.objective.as_cost(reward) for reward in trial.rewards or []]
    optuna_trials.set_curve(db, mirror.optuna_id, costs)
    if trial.violation is not None:
        optuna_trials.set_violation(db, mirror.optuna_id, trial.violation)
    optuna_trials.finish(db, mirror.optuna_id, OPTUNA_STATES[trial.outcome or "pruned"], trial.cost)
