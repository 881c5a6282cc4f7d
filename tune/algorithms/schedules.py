"""Schedules that scale a hyperparameter as training goes on."""

from collections.abc import Callable
from dataclasses import dataclass


def _middle_drop(progress: float) -> float:
    return 1 - progress if progress <= 0.25 else 0.075


# The factor on the initial value as progress runs from 0 to 1. The names are Stable-Baselines 2's.
FACTORS: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "double_linear_con": lambda progress: max(1 - 2 * progress, 0.125),
    "middle_drop": _middle_drop,
    "double_middle_drop": lambda progress: _middle_drop(progress) if progress <= 0.75 else 0.125,
}


@dataclass(frozen=True)
class Schedule:
    """An SB3 schedule: called with the progress remaining, from 1 down to 0."""

    name: str
    initial: float

    def __call__(self, progress_remaining: float) -> float:
        # SB3 finishes its last rollout even past the budget, where the progress remaining is negative.
        progress = min(max(1 - progress_remaining, 0.0), 1.0)
        return self.initial * self.factor(progress)

    def factor(self, progress: float) -> float:
        return FACTORS[self.name](progress)
