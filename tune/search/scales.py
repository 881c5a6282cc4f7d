"""A study's distributions as Optuna stores them, and on the scales that suit its samplers.

The database holds real values, such as gamma = 0.99 and n_steps = 256. A sampler is shown 1 - gamma and
log2(n_steps).
"""

import math
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tune.study.distributions import INTEGER_KINDS, Choice, Distribution


def stored_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choice):
        return CategoricalDistribution(list(distribution.options))
    low, high, log = (
        distribution.low,
        distribution.high,
        distribution.kind in ("log_uniform", "log_int", "pow2"),
    )
    if distribution.kind in INTEGER_KINDS:
        return IntDistribution(int(low), int(high), log=log, step=int(distribution.step or 1))
    return FloatDistribution(low, high, log=log, step=distribution.step)


def sampler_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choice) or distribution.kind not in ("near_one", "pow2"):
        return stored_distribution(distribution)
    low, high = (to_sampler(distribution, bound) for bound in (distribution.low, distribution.high))
    return (
        IntDistribution(low, high) if distribution.kind == "pow2" else FloatDistribution(high, low, log=True)
    )


def to_sampler(distribution: Distribution, value: Any) -> Any:
    kind = None if isinstance(distribution, Choice) else distribution.kind
    return 1 - value if kind == "near_one" else round(math.log2(value)) if kind == "pow2" else value


def from_sampler(distribution: Distribution, value: Any) -> Any:
    if isinstance(distribution, Choice):
        return value
    real = (
        1 - value
        if distribution.kind == "near_one"
        else 2 ** int(value)
        if distribution.kind == "pow2"
        else value
    )
    return typed(distribution, min(max(real, distribution.low), distribution.high))


def typed(distribution: Distribution, value: Any) -> Any:
    if isinstance(distribution, Choice):
        return next(label for label in distribution.options if label == value)
    if distribution.step:
        return distribution.at_step(round((value - distribution.low) / distribution.step))
    return int(value) if distribution.kind in INTEGER_KINDS else float(value)
