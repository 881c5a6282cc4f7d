"""The winner's scores on new seeds, beside the baseline's."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tune.core.ledger import Phase, Run
from tune.core.objective import Constraint, bounded, mean
from tune.results.references import NAMES, why_all_are_alike, why_nothing_was_learnt
from tune.search import finalists, intervals
from tune.search.intervals import Interval
from tune.search.rounds import Round, final_runs, rounds_of
from tune.search.schedule import holdout_rounds
from tune.storage.database import Database
from tune.storage.runs import all_of, details, of_completed_trials
from tune.storage.studies import StoredStudy
from tune.study.space import SearchSpace
from tune.study.tasks import TaskName, Tasks


@dataclass(frozen=True)
class Scores:
    mean: float | None
    interval: tuple[float, float] | None
    """The 95% interval of the mean, if there is one."""
    scores: list[float]
    failed: int
    """Seeds that gave no score."""
    infeasible: int
    """Those of them that never kept the constraints."""
    timed_out: int
    """Those of them that passed `budget.trial_seconds`."""
    metrics: dict[str, float]
    """The means of the further objectives, and of `evaluation.record`."""


@dataclass(frozen=True)
class Kept:
    """How the holdout runs kept within one constraint."""

    metric: str
    min: float | None
    max: float | None
    mean: float | None
    values: list[float | None]
    """One for each run that gave a score."""
    within: int
    runs: int
    """A run that crashed or timed out says nothing of the constraint, and is not counted."""


@dataclass(frozen=True)
class Holdout(Scores):
    tasks: dict[str, Scores]
    """Each is in its own units."""
    constraints: list[Kept]


@dataclass(frozen=True)
class Baseline(Holdout):
    description: str


@dataclass(frozen=True)
class Difference:
    """The winner's mean minus the baseline's. The verdict says on which side of 0 its interval lies."""

    mean: float
    interval: Interval


@dataclass(frozen=True)
class AtLength(Holdout):
    """The winner's holdout from an earlier confirmation."""

    timesteps: int | None


@dataclass(frozen=True)
class Decline:
    """The winner's mean scores on the test episodes, where it does clearly worse at `confirm.timesteps`."""

    searched: float
    final: float


@dataclass(frozen=True)
class Confirmed(Holdout):
    trial: int
    baseline: Baseline | None = None
    verdict: intervals.Verdict | None = None
    difference: Difference | None = None
    timesteps: int | None = None
    """It is null where the holdout runs are as long as the search's."""
    search_timesteps: int | None = None
    """It is given if any score is of another length, and it is known."""
    other_lengths: list[AtLength] = field(default_factory=list)
    decline: Decline | None = None


def confirmed_of(db: Database, study: StoredStudy, later_runs: Sequence[Run]) -> Confirmed | None:
    return read_confirmation(db, study, later_runs)[0]


def read_confirmation(
    db: Database, study: StoredStudy, later_runs: Sequence[Run]
) -> tuple[Confirmed | None, str | None]:
    """The winner, once its holdout runs have all ended, or else the reason why it has learnt nothing."""
    winner, space = study.life.winner, study.space
    if winner is None:
        return None, None

    def over(phase: Phase) -> list[Round]:
        rounds = rounds_of(final_runs(later_runs, winner, space.settings), phase)
        return [each for each in rounds if each.is_over(space.tasks)]

    planned, own, baseline = holdout_rounds(space.settings), over("holdout"), over("baseline")
    if study.life.stage == "ended" and space.settings.budget.total_hours:  # It may have left some out.
        planned = {phase: min(total, int(phase == "baseline")) for phase, total in planned.items()}
    if len(own) < planned.get("holdout", 0):
        return None, None
    if "nothing-learnt" not in space.settings.silence and (reason := _why_no_winner(db, study, own)):
        return None, reason
    evidence = _Evidence(study, [*of_completed_trials(db, study.id), *later_runs])
    holdout = Confirmed(**vars(_holdout(own, evidence)), trial=winner, **_lengths(winner, own, evidence))
    if len(baseline) < max(planned.get("baseline", 0), 1):
        return holdout, None
    other = Baseline(**vars(_holdout(baseline, evidence)), description=_described(db, space, baseline))
    gain = None
    verdict: intervals.Verdict = "unclear"
    if (
        holdout.mean is not None
        and other.mean is not None
        and evidence.seeds_differ
        and min(len(holdout.scores), len(other.scores)) > 1
    ):
        gain = Difference(
            *intervals.difference((holdout.mean, holdout.interval), (other.mean, other.interval))
        )
        verdict = intervals.verdict_on(gain.interval, space.tasks.sign)
    return replace(holdout, baseline=other, verdict=verdict, difference=gain), None


def _why_no_winner(db: Database, study: StoredStudy, holdout: Sequence[Round]) -> str | None:
    if study.references == []:  # Its trainer has none.
        return why_all_are_alike([run for run in all_of(db, study.id) if run.phase == "search"], study.space)
    return why_nothing_was_learnt([run for each in holdout for run in each.runs], study.space)


class _Evidence:
    """What the study's other runs say of a holdout score: how noisy it is, and what it can be."""

    def __init__(self, study: StoredStudy, runs: Sequence[Run]) -> None:
        self.space = study.space
        self.seeds_differ = all(warning["code"] != "seed-ignored" for warning in study.warnings)
        self._runs = [run for run in runs if run.outcome == "completed"]
        self.runs = runs
        self._references = study.references or []
        self._earlier = [*rounds_of(runs, "search"), *rounds_of(runs, "confirm")]

    def estimate(
        self, scores: Sequence[float], task: TaskName, of_all_tasks: bool = False
    ) -> tuple[float | None, Interval | None]:
        if not scores:
            return None, None
        tasks = self.space.tasks
        if of_all_tasks:
            noise = finalists.seed_noise(
                (each.trial, each.curve(tasks, self.space.objective)) for each in self._earlier
            )
            by_task = {name: self._limits(name) for name in tasks.names}
            low, high = (
                tasks.combined({name: ends[side] for name, ends in by_task.items()}) for side in (0, 1)
            )
        else:
            own = (run for run in self._runs if run.task == task and run.phase in ("search", "confirm"))
            noise = finalists.seed_noise((run.trial, run.rewards or []) for run in own)
            low, high = self._limits(task)
        centre, interval = intervals.mean_interval(scores, noise, (low, high))
        return centre, interval if self.seeds_differ else None

    def _limits(self, task: TaskName) -> Interval:
        runs = [run for run in self._runs if run.task == task]
        # A script's holdout score is a point of its own curve, which must not count as a second sighting.
        others = [score for run in runs for score in run.rewards or [] if score != run.holdout_score]
        others += [
            row[name] for row in self._references for name in NAMES if row["task"] == task and name in row
        ]
        return intervals.limits_of(
            [run.holdout_score for run in runs if run.holdout_score is not None], others
        )


def _lengths(winner: int, holdout: Sequence[Round], evidence: _Evidence) -> dict[str, Any]:
    """What there is to say where the winner has been trained for more than one length."""
    space, length = evidence.space, evidence.space.settings.final_timesteps
    own = [run for run in evidence.runs if run.trial == winner and run.phase != "baseline"]
    others: dict[int | None, list[Round]] = {}
    for each in rounds_of(own, "holdout"):
        if each.runs[0].timesteps != length and each.is_over(space.tasks):
            others.setdefault(each.runs[0].timesteps, []).append(each)
    if length is None and not others:
        return {}
    budget = space.settings.budget
    is_known = space.trainer.fixed_length or "timesteps" in budget.model_fields_set
    default = budget.timesteps if is_known and not budget.train_seconds else None
    searched = {task.budget.timesteps or default for task in space.tasks.by_name.values()}
    short = [*rounds_of(own, "search"), *rounds_of(own, "confirm"), *others.get(None, [])]
    return {
        "timesteps": length,
        "search_timesteps": searched.pop() if len(searched) == 1 else None,
        "other_lengths": [
            AtLength(**vars(_holdout(some, evidence)), timesteps=at) for at, some in others.items()
        ],
        "decline": _decline(short, holdout, space) if length else None,
    }


def _decline(short: Sequence[Round], long: Sequence[Round], space: SearchSpace) -> Decline | None:
    """By Student's test with a pooled variance, since the search's length may have only one run."""
    tasks, objective = space.tasks, space.objective
    before, after = sides = [
        [
            bounded(tasks.combined((run.task, objective.as_score(run.cost or 0.0)) for run in each.runs))
            for each in rounds
            if each.is_completed(tasks)
        ]
        for rounds in (short, long)
    ]
    if not (before and after) or (freedom := len(before) + len(after) - 2) < 1:
        return None
    variance = sum(statistics.pvariance(side) * len(side) for side in sides) / freedom
    margin = intervals.t_quantile(freedom, 0.975) * math.sqrt(variance * (1 / len(before) + 1 / len(after)))
    is_worse = objective.as_cost(statistics.mean(after) - statistics.mean(before)) > margin
    return Decline(mean(before), mean(after)) if is_worse else None


def _described(db: Database, space: SearchSpace, rounds: Sequence[Round]) -> str:
    """From the config that it really had."""
    run = max((run for each in rounds for run in each.runs), key=lambda run: run.outcome == "completed")
    document, confirm = details(db, run.id).config, space.settings.confirm
    if not (confirm and confirm.baseline):
        return "one that the study no longer names"
    if not document:
        return "a config that did not start"
    return space.trainer.describe_baseline(document, run.task)


def _holdout(rounds: Sequence[Round], evidence: _Evidence) -> Holdout:
    space, runs = evidence.space, [run for each in rounds for run in each.runs]
    tasks, scored = space.tasks, [each for each in rounds if each.is_completed(space.tasks)]
    centre, interval = evidence.estimate(_spread(rounds, tasks), None, of_all_tasks=True)
    return Holdout(
        centre,
        interval,
        [_aggregate([each], tasks) for each in scored],
        len(rounds) - len(scored),
        sum(_failure(each) == "infeasible" for each in rounds),
        sum(_failure(each) == "timed_out" for each in rounds),
        {} if tasks.named else _recorded(runs, space),
        {
            name: _scores([run for run in runs if run.task == name], name, evidence)
            for name in tasks.names
            if name is not None
        },
        [_kept(constraint, runs, space) for constraint in space.settings.evaluation.constraints],
    )


def _failure(round_: Round) -> str | None:
    return next((run.outcome for run in round_.runs if run.outcome != "completed"), None)


def _aggregate(rounds: Sequence[Round], tasks: Tasks) -> float:
    return tasks.combined((run.task, run.holdout_score or 0.0) for each in rounds for run in each.runs)


def _spread(rounds: Sequence[Round], tasks: Tasks) -> list[float]:
    """A value for each whole round, whose mean is the aggregate and whose spread gives its standard error."""
    scored = [each for each in rounds if each.is_completed(tasks)]
    if tasks.aggregate == "mean" or len(tasks.names) == 1:
        return [_aggregate([each], tasks) for each in scored]
    return intervals.jackknife_values(scored, lambda some: _aggregate(some, tasks))


def _scores(runs: Sequence[Run], task: str, evidence: _Evidence) -> Scores:
    scores = [run.holdout_score for run in runs if run.holdout_score is not None]
    centre, interval = evidence.estimate(scores, task)
    infeasible, timed_out = (sum(run.outcome == name for run in runs) for name in ("infeasible", "timed_out"))
    return Scores(
        centre,
        interval,
        scores,
        len(runs) - len(scores),
        infeasible,
        timed_out,
        _recorded(runs, evidence.space),
    )


def _recorded(runs: Sequence[Run], space: SearchSpace) -> dict[str, float]:
    measured = [run.holdout_metrics or {} for run in runs if run.holdout_score is not None]
    by_name = {
        metric.name: [value for values in measured if (value := values.get(metric.name)) is not None]
        for metric in space.settings.evaluation.recorded
    }
    return {name: mean(values) for name, values in by_name.items() if values}


def _kept(constraint: Constraint, runs: Sequence[Run], space: SearchSpace) -> Kept:
    name, metric = constraint.metric.name, space.settings.evaluation.metric.name
    scored = [run for run in runs if run.outcome == "completed"]
    values = [({metric: run.holdout_score} | (run.holdout_metrics or {})).get(name) for run in scored]
    measured = [value for value in values if value is not None]
    judged = len(scored) + sum(run.outcome == "infeasible" for run in runs)
    within = sum(not constraint.excess(value) for value in values)
    return Kept(
        name, constraint.min, constraint.max, mean(measured) if measured else None, values, within, judged
    )
