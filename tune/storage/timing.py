"""Read what a study's runs have cost so far."""

import statistics
from collections.abc import Sequence

from tune.core.ledger import RoundLengths, Timing
from tune.storage import lengths, trials
from tune.storage.database import Database
from tune.storage.lengths import RunLength
from tune.storage.studies import StoredStudy
from tune.storage.workers import workers_of

LEADERS = 3


def read_timing(db: Database, study: StoredStudy, everyone: bool = False) -> Timing:
    """Of the winner, or else of the leading trials, or of `everyone` who completed."""
    winner = None if study.life.winner is None else trials.numbered(db, study.id, study.life.winner)
    some = [winner] if winner else trials.best(db, study.id, None if everyone else LEADERS)
    by_trial: dict[int | None, list[RunLength]] = {}
    for run in lengths.of_trials(db, [trial.id for trial in some]):
        by_trial.setdefault(run.trial_id, []).append(run)
    own = {trial.number: by_trial.get(trial.id, []) for trial in some}
    length = study.space.settings.final_timesteps
    has_deadline = study.space.settings.budget.total_hours is not None
    workers = workers_of(db, study.id, study.name)
    return Timing(
        study.setup_seconds + lengths.worked_seconds(db, study.id, study.created_at) if has_deadline else 0.0,
        max(sum(not worker.silent and not worker.refusal for worker in workers), 1),
        {number: _means([run for run in runs if run.planned is None]) for number, runs in own.items()},
        some[0].id if some else None,
        _baseline([run for run in lengths.of_baseline(db, study.id) if run.planned == length], study),
        {number: _at_length(runs, length, study) for number, runs in own.items() if length},
    )


def _means(runs: Sequence[RunLength]) -> RoundLengths:
    tasks = dict.fromkeys(run.task for run in runs)
    return {task: statistics.fmean(run.seconds for run in runs if run.task == task) for task in tasks}


def _planned(run: RunLength, study: StoredStudy) -> int | None:
    """It is None for a run whose steps `train_seconds` decides."""
    budget, own = study.space.settings.budget, study.space.tasks.by_name[run.task].budget.timesteps
    return run.planned or own or (None if budget.train_seconds else budget.timesteps)


def _at_length(runs: Sequence[RunLength], length: int, study: StoredStudy) -> RoundLengths:
    """Until a run of that length has ended on a task, its time is taken to grow with its steps."""
    stretched = [
        run._replace(seconds=run.seconds * length / (_planned(run, study) or run.timesteps or length))
        for run in runs
    ]
    return _means(stretched) | _means([run for run in runs if run.planned == length])


def _baseline(runs: Sequence[RunLength], study: StoredStudy) -> RoundLengths:
    """Until one has ended on a task, a run that was cut short stands for the whole at its own pace."""
    space = study.space

    def whole(run: RunLength) -> RunLength:
        if (planned := _planned(run, study)) and run.timesteps and space.trainer.fixed_length:
            return run._replace(seconds=run.seconds * max(planned / run.timesteps, 1))
        return run._replace(seconds=max(2 * run.seconds, space.settings.budget.train_seconds or 0))

    return _means([whole(run) for run in runs]) | _means([run for run in runs if run.outcome])
