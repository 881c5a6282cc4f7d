"""Apply the planner's steps. Nothing else writes a study's stage. The caller holds the study's lock."""

from collections.abc import Collection
from dataclasses import replace

from tune.core.ledger import FINAL_PHASES, Trial
from tune.results.note import write_note
from tune.runtime.lifecycle import endings, mirror, retention
from tune.runtime.lifecycle.snapshots import read_snapshot
from tune.search import plan
from tune.search.plan import Move, Start
from tune.storage import attempts, runs, studies, trials
from tune.storage.attempts import Attempt
from tune.storage.database import Database
from tune.storage.optuna.trials import Started
from tune.storage.studies import StoredStudy


def advance(
    db: Database, study: StoredStudy, passed_over: Collection[int] = ()
) -> tuple[StoredStudy, Start | None]:
    """Move the study on as far as it goes without training. Returns it, and the run that it needs next."""
    while study.life.state == "running":
        step = plan.next_step(read_snapshot(db, study).without(passed_over))
        if not isinstance(step, Move):
            return study, step if isinstance(step, Start) else None
        study = move(db, study, step)
    return study, None


def move(db: Database, study: StoredStudy, step: Move) -> StoredStudy:
    before, after = study.life, step.to
    if after == before:
        return study
    if before.stage == "search" and after.stage != "search":
        endings.interrupt_open_trials(db, study)
    study = studies.write_life_cycle(db, study, after)
    if after.winner is not None and (winner := trials.numbered(db, study.id, after.winner)):
        trials.update(db, winner, was_winner=True)
        _pass_on_early_baseline(db, study, winner)
    retention.tidy(db, study)
    if after.state != "running" or before.state != "running":
        write_note(db, study)
    return study


def _pass_on_early_baseline(db: Database, study: StoredStudy, winner: Trial) -> None:
    """The round that ran during the search counts, unless the winner's method calls for another baseline."""
    space = study.space

    def method(trial: Trial) -> str | None:
        baseline = space.baseline_for(space.config_of(trial.params or {}, space.tasks.names[0]))
        return baseline.method if baseline else None

    for trial_id in {run.trial_id for run in runs.after_search(db, study.id) if run.phase == "baseline"}:
        if trial_id and not (trial := trials.get(db, trial_id)).was_winner:
            runs.pass_on_baseline(
                db, study.id, trial_id, winner.id if method(trial) == method(winner) else None
            )


def halt(db: Database, study: StoredStudy, reason: str) -> None:
    """For a fault that every further trial would meet too. It takes the lock, and does as little as it can."""
    with db.transaction():
        locked = studies.find_study(db, study.id, lock=True)
        if locked and locked.token == study.token and locked.life.state == "running":
            halted = replace(locked.life, pause="halted", reason=db.storable(reason))
            write_note(db, studies.write_life_cycle(db, locked, halted))


def start(db: Database, study: StoredStudy, step: Start, worker_id: str) -> Attempt:
    if step.phase == "search":
        trial = _open_trial(db, study, step)
        trial_id, shown = trial.id, Started(trial.optuna_id, trial.number)
    else:
        assert step.trial_id is not None
        trial_id, shown = step.trial_id, mirror.start(db, studies.ensure_confirmation_id(db, study))
    timesteps = study.space.settings.final_timesteps if step.phase in FINAL_PHASES else None
    place = {"phase": step.phase, "slot": step.slot, "task": step.task, "repeat": step.repeat}
    run_id = step.run_id or runs.add(db, study_id=study.id, trial_id=trial_id, timesteps=timesteps, **place)
    if step.run_id:
        curves = ("rewards", "other_curves", "steps", "metrics", "violations", "pruner_notes")
        runs.update(db, run_id, **dict.fromkeys(curves))
    studies.note_claim(db, study)
    return attempts.add(db, study.id, run_id, worker_id, *shown)


def _open_trial(db: Database, study: StoredStudy, step: Start) -> Trial:
    if step.trial_id is None:
        is_drawn = step.slot >= len(study.queue) and not (step.length and step.length.repeated)
        shown = mirror.start(db, study.optuna_id, take_enqueued=is_drawn)
        trial = trials.add(db, study.id, step.slot, *shown)
        if step.length and (shorter := step.length.repeated):
            trial = trials.update(db, trial, params=shorter.params, shorter_id=shorter.id)
        return trials.update(db, trial, seconds=step.length.seconds) if step.length else trial
    trial = trials.get(db, step.trial_id)
    if trial.outcome is None:
        return trial
    # Optuna cannot open a failed trial again, so one that is tried again goes on under a new number.
    shown = mirror.start(db, study.optuna_id)
    cleared = dict.fromkeys(("outcome", "reason", "rewards", "other_curves", "ended_at"))
    return trials.update(db, trial, **shown._asdict(), **cleared)
