"""The winner's scores on new seeds, beside the baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass

from tune.core.objective import Constraint, mean
from tune.search import finalists, intervals
from tune.search.rounds import Round, rounds_of
from tune.search.schedule import holdout_rounds
from tune.storage.database import Database
from tune.storage.runs import Phase, Run, details, of_completed_trials
from tune.storage.studies import StoredStudy
from tune.study.space import SearchSpace
from tune.study.tasks import Tasks


@dataclass(frozen=True)
class Scores:
    mean: float | None
    interval: tuple[float, float] | None
    scores: list[float]
    failed: int  # seeds that gave no score
    infeasible: int  # those of them that never kept within the constraints
    metrics: dict[str, float]  # the means of those under evaluation.record


@dataclass(frozen=True)
class Kept:
    """How the holdout runs kept within one constraint."""

    metric: str
    min: float | None
    max: float | None
    mean: float | None
    values: list[float | None]  # of each run that gave a score
    within: int
    runs: int


@dataclass(frozen=True)
class Holdout(Scores):
    tasks: dict[str, Scores]  # each in its own units
    constraints: list[Kept]


@dataclass(frozen=True)
class Baseline(Holdout):
    description: str


@dataclass(frozen=True)
class Confirmed(Holdout):
    trial: int
    baseline: Baseline | None
    verdict: intervals.Verdict | None


def confirmed_of(db: Database, study: StoredStudy, later_runs: Sequence[Run]) -> Confirmed | None:
    """None until the winner is chosen and its holdout runs have all ended."""
    winner, space = study.life.winner, study.space
    if winner is None:
        return None

    def over(phase: Phase) -> list[Round]:
        return [
            each
            for each in rounds_of(later_runs, phase)
            if each.trial == winner and each.is_over(space.tasks)
        ]

    planned, own, baseline = holdout_rounds(space.settings), over("holdout"), over("baseline")
    if study.life.stage == "ended" and space.settings.budget.total_hours:  # which may have left some out
        planned = {phase: min(total, int(phase == "baseline")) for phase, total in planned.items()}
    if len(own) < planned.get("holdout", 0):
        return None
    earlier = [*rounds_of(of_completed_trials(db, study.id), "search"), *rounds_of(later_runs, "confirm")]
    holdout = vars(_holdout(own, earlier, space))
    if len(baseline) < max(planned.get("baseline", 0), 1):
        return Confirmed(**holdout, trial=winner, baseline=None, verdict=None)
    sides = (
        [space.tasks.sign * value for value in _spread(rounds, space.tasks)] for rounds in (own, baseline)
    )
    return Confirmed(
        **holdout,
        trial=winner,
        baseline=Baseline(
            **vars(_holdout(baseline, earlier, space)), description=_described(db, space, baseline)
        ),
        verdict=intervals.compare(*sides),
    )


def _described(db: Database, space: SearchSpace, rounds: Sequence[Round]) -> str:
    """From the config that it really had."""
    run = max((run for each in rounds for run in each.runs), key=lambda run: run.outcome == "completed")
    document, confirm = details(db, run.id).config, space.settings.confirm
    if not (confirm and confirm.baseline):
        return "one that the study no longer names"
    if not document:
        return "a config that did not start"
    return space.trainer.describe_baseline(document, run.task)


def _holdout(rounds: Sequence[Round], earlier: Sequence[Round], space: SearchSpace) -> Holdout:
    """The `earlier` rounds, of the search and the confirmation, only say how noisy a score is."""
    tasks, runs = space.tasks, [run for each in rounds for run in each.runs]
    scored = [each for each in rounds if each.is_completed(tasks)]
    noise = finalists.seed_noise((each.trial, each.curve(tasks)) for each in earlier)
    centre, interval = intervals.mean_interval(_spread(rounds, tasks), noise) if scored else (None, None)
    return Holdout(
        centre,
        interval,
        [_aggregate([each], tasks) for each in scored],
        len(rounds) - len(scored),
        sum(any(run.outcome == "infeasible" for run in each.runs) for each in rounds),
        {} if tasks.named else _recorded(runs, space),
        {
            name: _scores([run for run in runs if run.task == name], _task_noise(earlier, name), space)
            for name in tasks.names
            if name is not None
        },
        [_kept(constraint, runs, space) for constraint in space.settings.evaluation.constraints],
    )


def _aggregate(rounds: Sequence[Round], tasks: Tasks) -> float:
    return tasks.combined((run.task, run.holdout_score or 0.0) for each in rounds for run in each.runs)


def _spread(rounds: Sequence[Round], tasks: Tasks) -> list[float]:
    """A value for each whole round, whose mean is the aggregate and whose spread gives its standard error."""
    scored = [each for each in rounds if each.is_completed(tasks)]
    if tasks.aggregate == "mean" or len(tasks.names) == 1:
        return [_aggregate([each], tasks) for each in scored]
    return intervals.jackknife_values(scored, lambda some: _aggregate(some, tasks))


def _task_noise(rounds: Sequence[Round], task: str) -> float:
    own = (run for each in rounds for run in each.runs if run.task == task and run.outcome == "completed")
    return finalists.seed_noise((run.trial, run.rewards or []) for run in own)


def _scores(runs: Sequence[Run], noise: float, space: SearchSpace) -> Scores:
    scores = [run.holdout_score for run in runs if run.holdout_score is not None]
    centre, interval = intervals.mean_interval(scores, noise) if scores else (None, None)
    infeasible = sum(run.outcome == "infeasible" for run in runs)
    return Scores(centre, interval, scores, len(runs) - len(scores), infeasible, _recorded(runs, space))


def _recorded(runs: Sequence[Run], space: SearchSpace) -> dict[str, float]:
    measured = [run.holdout_metrics or {} for run in runs if run.holdout_score is not None]
    by_name = {
        metric.name: [value for values in measured if (value := values.get(metric.name)) is not None]
        for metric in space.settings.evaluation.record
    }
    return {name: mean(values) for name, values in by_name.items() if values}


def _kept(constraint: Constraint, runs: Sequence[Run], space: SearchSpace) -> Kept:
    name, metric = constraint.metric.name, space.settings.evaluation.metric.name
    scored = [run for run in runs if run.outcome == "completed"]
    values = [({metric: run.holdout_score} | (run.holdout_metrics or {})).get(name) for run in scored]
    measured = [value for value in values if value is not None]
    within = sum(not constraint.excess(value) for value in values)
    return Kept(
        name, constraint.min, constraint.max, mean(measured) if measured else None, values, within, len(runs)
    )
