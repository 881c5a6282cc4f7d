"""What is known of RL before any trial has run: where good values usually lie, and what matters most."""

import math
import random
from typing import Any

from tune.study.distributions import Choice, Distribution, Range, is_number
from tune.study.region import random_value
from tune.trainers.sb3.catalogue import find_algorithm

LEARNING_RATE_DECADES = 1.2  # the deviation of good rates around the algorithm's usual one
USUAL_SPREAD = 0.5  # that of other parameters, as a share of their range
LEAST_WEIGHT = 0.03  # so that no value is ruled out

# Stable-Baselines3's defaults, also by their older names. That of ent_coef, 0, has no place on a log scale.
_USUAL = {
    **dict.fromkeys(("clip_range", "cliprange"), 0.2),
    **dict.fromkeys(("gae_lambda", "lam"), 0.95),
    **dict.fromkeys(("n_epochs", "noptepochs"), 10),
    "ent_coef": 0.001,
    "gamma": 0.99,
    "max_grad_norm": 0.5,
    "tau": 0.005,
    "vf_coef": 0.5,
}
_NOT_THE_ALGORITHMS = ("env", "test_env", "callbacks")


def position(distribution: Range, value: float) -> float:
    """From 0 to 1, on the scale on which the range is drawn. A value outside it is at the nearer end."""

    def scaled(number: float) -> float:
        if distribution.kind in ("uniform", "int"):
            return number / 2  # the widest range of floats would overflow
        return -math.log(1 - number) if distribution.kind == "near_one" else math.log(number)

    low, high = scaled(distribution.low), scaled(distribution.high)
    inside = min(max(value, distribution.low), distribution.high)
    return (scaled(inside) - low) / (high - low) if high > low else 0.0


def is_learning_rate(name: str) -> bool:
    parts = name.split(".")
    return "learning_rate" in parts and parts[0] not in _NOT_THE_ALGORITHMS


def weight(distribution: Distribution, value: Any, algorithms: list[str]) -> float:
    """How likely the value is to be good, from LEAST_WEIGHT to 1."""
    first, _, rest = distribution.name.partition(".")
    name, algorithms = (rest, [first]) if first in algorithms else (distribution.name, algorithms)
    if isinstance(distribution, Choice):
        value = distribution.options[value]
    if is_learning_rate(name) and is_number(value) and value > 0:
        usual_rates = (find_algorithm(algo).learning_rate for algo in algorithms)
        deviations = min(abs(math.log10(value / rate)) for rate in usual_rates) / LEARNING_RATE_DECADES
    elif name in _USUAL and isinstance(distribution, Range):
        deviations = (position(distribution, value) - position(distribution, _USUAL[name])) / USUAL_SPREAD
    else:
        return 1.0
    return LEAST_WEIGHT + (1 - LEAST_WEIGHT) * math.exp(-(deviations**2) / 2)


def likely_value(
    distribution: Distribution, algorithms: list[str], trust: float, chance: random.Random
) -> Any:
    """A random value, drawn in proportion to its weight. With a `trust` of 0 in place of 1, all are alike."""
    while True:
        value = random_value(distribution, chance)
        if chance.random() <= weight(distribution, value, algorithms) ** trust:
            return value
