"""Schedules beyond the named ones: a function of the user's, and one that suits a short run."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tune.algorithms.schedules import Schedule
from tune.core.errors import SpecError
from tune.core.user_code import load_reference


@dataclass(frozen=True)
class OwnSchedule(Schedule):
    key: str
    function: Callable[[float], float]

    def factor(self, progress: float) -> float:
        factor = self.function(progress)
        try:
            usable = math.isfinite(factor) and factor >= 0
        except TypeError:
            usable = False
        if not usable:
            problem = (
                f"{self.name} gave {factor!r} at progress {progress:g}. It must give a factor of 0 or more."
            )
            raise SpecError(("params", self.key), problem)
        return float(factor)


@dataclass(frozen=True)
class Delayed(Schedule):
    """SB3 reads a schedule after each rollout. This gives its value from before that rollout."""

    schedule: Schedule
    rollout_share: float

    def __call__(self, progress_remaining: float) -> float:
        return self.schedule(progress_remaining + self.rollout_share)


def own_schedule(key: str, reference: str, initial: float) -> OwnSchedule:
    schedule = OwnSchedule(reference, initial, key, load_reference(reference, ("params", key)))
    for progress in (0.0, 0.5, 1.0):  # so that a fault shows in the check, and not at the end of every trial
        schedule.factor(progress)
    return schedule
