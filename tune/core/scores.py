"""From a run's evaluations to its score and its cost."""

import math
import statistics
from collections.abc import Mapping, Sequence

from tune.study.schema import Config, Constraint, Evaluation

TAIL_LENGTH = 3
SCORE_MEANINGS = {
    "best": "its best evaluation",
    "last": "its last evaluation",
    "tail": "the mean of its last three evaluations",
    "mean": "the mean of its evaluations",
}
UNMEASURED = 1e30  # the violation of a constraint whose metric is not a finite number


def mean(values: Sequence[float]) -> float:
    try:
        return statistics.fmean(values)
    except OverflowError:  # some envs mark a failure with the largest float
        return statistics.mean(values)


def bounded(value: float) -> float:
    """For arithmetic on scores whose squares would otherwise overflow."""
    return max(min(value, 1e150), -1e150)


def cost_of(rewards: Sequence[float], evaluation: Evaluation) -> float:
    """What Optuna minimises: the study's score, negated unless lower is better."""
    costs = [as_cost(reward, evaluation) for reward in rewards]
    if evaluation.score == "best":
        return min(costs)
    return mean({"last": costs[-1:], "tail": costs[-TAIL_LENGTH:], "mean": costs}[evaluation.score])


def excess(constraint: Constraint, value: float | None) -> float:
    """How far a value is outside the bounds, as a share of the bound that it breaks. 0 inside them."""
    if value is None or not math.isfinite(value):
        return UNMEASURED
    for bound, side in ((constraint.min, -1), (constraint.max, 1)):
        if bound is not None and side * value > side * bound:
            return min(abs(value - bound) / (abs(bound) or 1), UNMEASURED)
    return 0.0


def violation_of(reward: float, further: Mapping[str, float | None], evaluation: Evaluation) -> float:
    """0 for an evaluation that keeps within every constraint. `further` holds its other metrics."""
    values = {**further, evaluation.metric.name: reward}
    return sum(
        (excess(constraint, values[constraint.metric.name]) for constraint in evaluation.constraints), 0.0
    )


def feasible(rewards: Sequence[float], violations: Sequence[float] | None) -> list[float]:
    """The rewards that may give a run's score."""
    return [reward for index, reward in enumerate(rewards) if not violations or not violations[index]]


def best_evaluation(
    rewards: Sequence[float], violations: Sequence[float] | None, evaluation: Evaluation
) -> int:
    """The index of the one whose agent a run keeps. If none is feasible, of the one that comes nearest."""
    return min(
        range(len(rewards)),
        key=lambda index: (
            violations[index] if violations else 0,
            as_cost(rewards[index], evaluation),
            -index,
        ),
    )


def as_cost(reward: float, evaluation: Evaluation) -> float:
    return 0.0 - evaluation.metric.sign * reward  # 0.0 - 0.0 is not the -0.0 that negation gives


def as_reward(cost: float, evaluation: Evaluation) -> float:
    return as_cost(cost, evaluation)  # the mapping is its own inverse


def reaches_target(reward: float, further: Mapping[str, float], config: Config) -> bool:
    target, evaluation = config.budget.stop_at_reward, config.evaluation
    reached = isinstance(target, float) and as_cost(reward, evaluation) <= as_cost(target, evaluation)
    return reached and not violation_of(reward, further, evaluation)
