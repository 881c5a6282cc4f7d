"""What makes a run good: its metric, the goal, how a curve becomes a score, and the constraints."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tune.core.validation import Number, Section

ScoreRule = Literal["best", "last", "tail", "mean"]
OtherCurves = Sequence[Sequence[float | None]]  # There is one for each objective after the first.
TAIL_LENGTH = 3
PARTS = 5  # A curve is cut into this many parts, and a run that is under way is judged at the end of each.
SCORE_MEANINGS = {
    "best": "its best evaluation",
    "last": "its last evaluation",
    "tail": "the mean of its last three evaluations",
    "mean": "the mean of its evaluations",
}
UNMEASURED = 1e30  # This is the violation of a constraint whose metric is not a finite number.


def mean(values: Sequence[float]) -> float:
    try:
        return statistics.fmean(values)
    except OverflowError:  # Some envs mark a failure with the largest float.
        return statistics.mean(values)


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def bounded(value: float) -> float:
    """Clip a score so that its square cannot overflow."""
    return max(min(value, 1e150), -1e150)


class _Source(Section):
    """Where a number comes from. With none of these keys, it is the episode's reward."""

    logged: str | None = Field(
        default=None, alias="name", description="The name under which a script reports it."
    )
    info: str | None = Field(default=None, description="A key of the env's `info`.")
    method: str | None = Field(
        default=None, description="A method of the env, which is called at each episode's end."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = list(self.model_dump(include={"logged", "info", "method"}, exclude_none=True))
        if len(given) > 1:
            raise ValueError(f"give either {given[0]} or {given[1]}, not both")
        return self

    @property
    def name(self) -> str:
        return self.logged or self.info or self.method or "reward"


class Metric(_Source):
    goal: Literal["maximize", "minimize"] = Field(
        default="maximize", description="It must be given where the name does not say that more is better."
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, data: Any) -> Any:
        return {} if data == "reward" else {"name": data} if isinstance(data, str) else data

    @property
    def sign(self) -> int:
        """Multiply by this to make higher better."""
        return 1 if self.goal == "maximize" else -1


class Constraint(_Source):
    """Bounds on a metric's value at an evaluation."""

    min: Number | None = Field(default=None, description="The least that an evaluation's mean may be.")
    max: Number | None = Field(default=None, description="The most that it may be.")

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a constraint needs min or max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self

    @property
    def metric(self) -> Metric:
        return Metric(name=self.logged, info=self.info, method=self.method)

    def excess(self, value: float | None) -> float:
        """How far a value is outside the bounds, as a share of the bound that it breaks."""
        if value is None or not math.isfinite(value):
            return UNMEASURED
        for bound, side in ((self.min, -1), (self.max, 1)):
            if bound is not None and side * value > side * bound:
                return min(abs(value - bound) / (abs(bound) or 1), UNMEASURED)
        return 0.0

    def describe(self) -> str:
        sides = (("least", self.min), ("most", self.max))
        return f"{self.name} " + " and ".join(f"at {side} {at:g}" for side, at in sides if at is not None)


def feasible(scores: Sequence[float], violations: Sequence[float] | None) -> list[float]:
    """The points of a curve that may give the run's score."""
    return [score for index, score in enumerate(scores) if not violations or not violations[index]]


def ends_of_parts(count: int) -> list[int]:
    """The evaluations, of `count` in all, that end each part of a curve."""
    return [math.ceil(count * part / PARTS) for part in range(1, PARTS + 1)]


def recent_best(gains: Sequence[float], step: int, count: int) -> float:
    """The best in the part that ends at `step`. It forgives one bad evaluation, but not a lasting collapse."""
    step = min(step, len(gains))  # A curve that ends sooner stays where it ended.
    return max(gains[max(step - math.ceil(count / PARTS), 0) : step])


def late_mean(gains: Sequence[float]) -> float:
    """The mean with weight k on value k. The end matters most, and the rest averages out its noise."""
    return statistics.fmean(map(bounded, gains), range(1, len(gains) + 1))


@dataclass(frozen=True)
class Objective:
    """Everything that ranks runs asks this.

    A score is in the metric's units. A gain is a score of which more is better, and a cost is minus a gain.
    """

    metric: Metric
    rule: ScoreRule = "best"
    constraints: Sequence[Constraint] = ()
    others: Sequence[Metric] = ()  # These are the objectives after the first.

    def as_cost(self, score: float) -> float:
        return 0.0 - self.metric.sign * score  # Negation would turn 0.0 into -0.0.

    def as_score(self, cost: float) -> float:
        return self.as_cost(cost)  # The mapping is its own inverse.

    def cost_of(self, curve: Sequence[float]) -> float:
        """What Optuna minimises, from the feasible points of a run's curve."""
        return self.as_cost(self.score_of(curve))

    def score_of(self, curve: Sequence[float]) -> float:
        return self.scores_of(curve, [], None)[0]

    def scores_of(
        self, curve: Sequence[float], other_curves: OtherCurves, violations: Sequence[float] | None
    ) -> list[float]:
        """A run's score in each objective. All come from the same evaluations, and so from the same agents."""
        scored = self.scored_indices(curve, violations)
        return [mean([each[at] or 0.0 for at in scored]) for each in (curve, *other_curves)]

    def scored_indices(self, curve: Sequence[float], violations: Sequence[float] | None) -> list[int]:
        """The evaluations whose mean is a run's score."""
        kept = [at for at in range(len(curve)) if not (violations and violations[at])]
        if self.rule == "best" or not kept:
            return [self.best_index(curve, violations)] if curve else []
        return kept[{"last": -1, "tail": -TAIL_LENGTH, "mean": 0}[self.rule] :]

    def gains(self, curve: Sequence[float], violations: Sequence[float] | None = None) -> list[float]:
        """An evaluation outside the constraints gains minus infinity."""
        sign = self.metric.sign
        return [
            -math.inf if violations and violations[at] else sign * score for at, score in enumerate(curve)
        ]

    def all_gains(
        self, curve: Sequence[float], other_curves: OtherCurves, violations: Sequence[float] | None = None
    ) -> list[list[float]]:
        """A curve of gains for each objective. A value that is missing gains minus infinity too."""
        first = self.gains(curve, violations)
        return [first] + [
            [
                -math.inf if score is None or gain == -math.inf else metric.sign * score
                for score, gain in zip(other, first, strict=True)
            ]
            for metric, other in zip(self.others, other_curves, strict=True)
        ]

    def for_sampling(self, curve: Sequence[float], cost: float | None, count: int) -> float | None:
        """One gain for a trial, whole or not. A pruned one stays where it stopped, and none beats its own cost."""
        gains, limit = self.gains(curve), math.inf if cost is None else -cost
        if not gains:
            return None if cost is None else bounded(limit)
        return late_mean([min(recent_best(gains, end, count), limit) for end in ends_of_parts(count)])

    def for_confirmation(self, curve: Sequence[float], violations: Sequence[float] | None) -> list[float]:
        """The gains whose `late_mean` ranks a completed run among the finalists.

        A best evaluation is mostly luck, so under that rule the whole curve counts. An infeasible evaluation
        then counts for no more than the last feasible one, or the run's lowest.
        """
        if self.rule != "best":
            return [-self.cost_of(feasible(curve, violations))]
        gains = self.gains(curve)
        credited, standing = [], min(gains)
        for gain, violation in zip(gains, violations or [0] * len(gains), strict=True):
            standing = standing if violation else gain
            credited.append(min(gain, standing))
        return credited

    def violation(self, score: float, metrics: Mapping[str, float | None]) -> float:
        """It is 0 for an evaluation that keeps within every constraint, and has a number for every objective."""
        values = {**metrics, self.metric.name: score}
        missing = sum(not _is_number(values.get(other.name)) for other in self.others)
        return sum((each.excess(values.get(each.name)) for each in self.constraints), missing * UNMEASURED)

    def best_index(self, curve: Sequence[float], violations: Sequence[float] | None) -> int:
        """The evaluation whose agent a run keeps. If none is feasible, it is the one that comes nearest."""
        return min(
            range(len(curve)),
            key=lambda index: (violations[index] if violations else 0, self.as_cost(curve[index]), -index),
        )

    def reaches(self, target: float | str | None, score: float, metrics: Mapping[str, float]) -> bool:
        reached = isinstance(target, float) and self.as_cost(score) <= self.as_cost(target)
        return reached and not self.violation(score, metrics)
