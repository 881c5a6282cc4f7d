"""From a run's evaluations to its score and its cost."""

from collections.abc import Sequence
from statistics import fmean

from tune.config.schema import Config, Evaluation

TAIL_LENGTH = 3


def cost_of(rewards: Sequence[float], evaluation: Evaluation) -> float:
    """What Optuna minimises: the study's score, negated unless lower is better."""
    costs = [as_cost(reward, evaluation) for reward in rewards]
    if evaluation.score == "best":
        return min(costs)
    return fmean({"last": costs[-1:], "tail": costs[-TAIL_LENGTH:], "mean": costs}[evaluation.score])


def as_cost(reward: float, evaluation: Evaluation) -> float:
    return 0.0 - evaluation.metric.sign * reward  # 0.0 - 0.0 is not the -0.0 that negation gives


def as_reward(cost: float, evaluation: Evaluation) -> float:
    return as_cost(cost, evaluation)  # the mapping is its own inverse


def reaches_target(reward: float, config: Config) -> bool:
    target = config.budget.stop_at_reward
    return isinstance(target, float) and as_cost(reward, config.evaluation) <= as_cost(
        target, config.evaluation
    )
