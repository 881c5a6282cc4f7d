"""The trials that no other beats in every objective, with their scores on new seeds once they are confirmed."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tune.core.ledger import Run
from tune.core.objective import Metric, bounded
from tune.search import intervals
from tune.search.front import Front
from tune.search.intervals import Interval
from tune.search.pareto import Point
from tune.search.rounds import rounds_of
from tune.storage import runs
from tune.storage.database import Database
from tune.storage.studies import StoredStudy


@dataclass(frozen=True)
class Member:
    """Its scores are by the objective's name, and are measured as a trial's are."""

    trial: int
    scores: dict[str, float]
    intervals: dict[str, Interval | None]
    seeds: int
    """The scores are means over so many new seeds. With 0, they are the search's own."""


def searched_scores(db: Database, study: StoredStudy) -> dict[int, dict[str, float]]:
    """Every completed trial's scores in the search, by its number. There are none with one objective."""
    if not (metrics := study.space.settings.evaluation.objectives):
        return {}
    return {trial: _named(point, metrics) for trial, point in _front(db, study, []).searched.items()}


def read_front(db: Database, study: StoredStudy, later_runs: Sequence[Run]) -> list[Member]:
    """It is the search's own until confirmation has ended, and empty with one objective."""
    if not (metrics := study.space.settings.evaluation.objectives):
        return []
    front = _front(db, study, [] if study.life.winner is None else later_runs)
    seeds_differ = all(warning["code"] != "seed-ignored" for warning in study.warnings)
    return [
        Member(
            trial,
            _named(point, metrics),
            {
                metric.name: _interval(front, trial, index, metric.sign) if seeds_differ else None
                for index, metric in enumerate(metrics)
            },
            len(front.rerun.get(trial, ())),
        )
        for trial, point in front.members().items()
    ]


def _front(db: Database, study: StoredStudy, later_runs: Sequence[Run]) -> Front:
    space, confirmation = study.space, rounds_of(later_runs, "confirm")
    return Front(runs.of_completed_trials(db, study.id), confirmation, space.tasks, space.objective)


def _named(point: Point, metrics: Sequence[Metric]) -> dict[str, float]:
    return {metric.name: metric.sign * gain + 0.0 for metric, gain in zip(metrics, point, strict=True)}


def _interval(front: Front, trial: int, index: int, sign: int) -> Interval | None:
    """Student's, with the noise pooled over all that were re-run, or the member's own if that is larger.

    Two or three seeds alone would give an interval too wide to read. A trial's run in the search counts
    towards the noise, but not towards the mean.
    """
    if trial not in front.rerun:
        return None
    scores = {
        number: [bounded(sign * point[index]) for point in [front.searched[number], *points]]
        for number, points in front.rerun.items()
    }
    freedom = sum(len(each) - 1 for each in scores.values())
    pooled = sum(statistics.variance(each) * (len(each) - 1) for each in scores.values()) / freedom
    own = scores[trial][1:]
    error = math.sqrt(max(pooled, statistics.variance(scores[trial])) / len(own))
    margin = intervals.t_quantile(freedom, (1 + intervals.CONFIDENCE) / 2) * error
    seen = [sign * point[index] for point in front.searched.values()]
    lowest, highest = intervals.limits_of(
        [*seen, *(score for each in scores.values() for score in each[1:])], []
    )
    low, high = max(statistics.mean(own) - margin, lowest), min(statistics.mean(own) + margin, highest)
    return (low, high) if low < high else None
