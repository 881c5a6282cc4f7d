"""Give a new study a start from an old one: its best configs to run first, or its trials as history."""

import dataclasses
import logging

from tune.core.ledger import Trial
from tune.runtime.lifecycle import mirror
from tune.runtime.lifecycle.old_study import OldStudy
from tune.search.scales import typed
from tune.storage import attempts, runs, trials
from tune.storage.database import Database
from tune.storage.optuna.trials import Started, read_attributes
from tune.storage.studies import StoredStudy
from tune.study.region import Params

log = logging.getLogger("tune")
HEAD_START_CONFIGS = 5


def head_start(old: OldStudy, keep_trials: bool) -> list[Params]:
    """The best configs, unless they come with scores that count. New parameters are sampled."""
    queue: list[Params] = []
    for trial in old.fitting:
        if trial.is_scored and trial.params not in queue and len(queue) < HEAD_START_CONFIGS:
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
        params = {name: typed(study.space.distributions[name], value) for name, value in trial.params.items()}
        shown = mirror.start_carried(db, study.space, study.optuna_id, params, old.size)
        reason = f"carried from trial {trial.number} of {old.name}"
        if trial.comparable:
            _carry_whole(db, study, trial.comparable, trial.params, index - len(old.fitting), shown, reason)
        else:
            mirror.finish_as_guide(db, shown.optuna_id, trial.merit, f"{reason}, only to guide the sampler")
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


def _carry_whole(
    db: Database, study: StoredStudy, old: Trial, params: Params, slot: int, shown: Started, reason: str
) -> None:
    carried = ("outcome", "rewards", "other_curves", "cost", "mean_cost", "violation")
    results = {name: getattr(old, name) for name in carried}
    results["reason"] = db.storable("; ".join(filter(None, [reason, old.reason])))
    trial = trials.update(db, trials.add(db, study.id, slot, *shown), params=params, ended_at=0.0, **results)
    for run in runs.of_trials(db, [old.id]):
        run_id = runs.copy(db, run.id, study_id=study.id, trial_id=trial.id, slot=slot)
        # One attempt stands for them all. It took none of this study's time.
        tries = attempts.of_runs(db, [run.id])
        last = dataclasses.replace(tries[-1], resumed=any(each.resumed for each in tries))
        attempts.copy(db, last, study_id=study.id, run_id=run_id, seconds=0.0, **shown._asdict())
    with db.reading() as connection:
        attributes = read_attributes(connection, old.optuna_id)
    mirror.show(db, shown.optuna_id, attributes | {"retry_of": None})
    mirror.finish(db, study.space, shown.optuna_id, trial, trial.violation)
