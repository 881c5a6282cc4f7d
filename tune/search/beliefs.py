"""Draw values as the trainer's hints suggest, before any trial has shown where the good ones lie."""

import math
import random
from typing import Any

from tune.core.trainer import Hint
from tune.study.distributions import Choice, Distribution, Range, is_number
from tune.study.region import random_value

USUAL_SPREAD = 0.5  # Good values spread over this share of the range, unless a hint says how far.
LEAST_WEIGHT = 0.03  # so that no value is ruled out


def position(distribution: Range, value: float) -> float:
    """From 0 to 1, on the scale on which the range is drawn. A value outside it is at the nearer end."""

    def scaled(number: float) -> float:
        if distribution.kind in ("uniform", "int"):
            return number / 2  # the widest range of floats would overflow
        return -math.log(1 - number) if distribution.kind == "near_one" else math.log(number)

    low, high = scaled(distribution.low), scaled(distribution.high)
    inside = min(max(value, distribution.low), distribution.high)
    return (scaled(inside) - low) / (high - low) if high > low else 0.0


def weight(distribution: Distribution, value: Any, hint: Hint) -> float:
    """How likely the value is to be good, from LEAST_WEIGHT to 1."""
    if isinstance(distribution, Choice):
        value = distribution.options[value]
    if hint.usual and hint.decades and is_number(value) and value > 0:
        deviations = min(abs(math.log10(value / usual)) for usual in hint.usual) / hint.decades
    elif hint.usual and not hint.decades and isinstance(distribution, Range):
        gaps = (abs(position(distribution, value) - position(distribution, usual)) for usual in hint.usual)
        deviations = min(gaps) / USUAL_SPREAD
    else:
        return 1.0
    return LEAST_WEIGHT + (1 - LEAST_WEIGHT) * math.exp(-(deviations**2) / 2)


def likely_value(distribution: Distribution, hint: Hint, trust: float, chance: random.Random) -> Any:
    """A random value, drawn in proportion to its weight. With a `trust` of 0 in place of 1, all are alike."""
    while True:
        value = random_value(distribution, chance)
        if chance.random() <= weight(distribution, value, hint) ** trust:
            return value
