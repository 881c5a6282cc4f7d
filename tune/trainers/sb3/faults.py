"""Tell a run that diverged from one that crashed."""

import math
import traceback

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from tune.algorithms.vec_env import NonFiniteObservation
from tune.core.records import RunResult
from tune.core.user_code import crash_of, place_of_error


class OutOfTime(Exception):
    """The config is too slow for `train_seconds`."""


def require_finite_weights(model: BaseAlgorithm) -> None:
    if not all(torch.isfinite(weights).all() for weights in model.policy.parameters()):
        raise FloatingPointError("the weights hold NaN or infinity")


def require_finite_losses(model: BaseAlgorithm) -> None:
    for name, value in model.logger.name_to_value.items():
        if name.endswith("loss") and not math.isfinite(value):
            raise FloatingPointError(f"the {name.removeprefix('train/').replace('_', ' ')} is {value}")


def ending_for(error: BaseException) -> RunResult:
    if isinstance(error, OutOfTime):
        return RunResult("timed_out", str(error))
    # Only a network diverges.
    is_reward = isinstance(error, FloatingPointError) and str(error).startswith("the env returned")
    if is_reward or isinstance(error, NonFiniteObservation):
        return RunResult("crashed", f"env fault: {error}")
    if isinstance(error, FloatingPointError) and not place_of_error(error):
        return RunResult("diverged", f"training diverged: {error}")
    if _is_broken_distribution(error):
        return RunResult("diverged", "training diverged: the policy's outputs are no longer finite and valid")
    return crash_of(error)


def _is_broken_distribution(error: BaseException) -> bool:
    """torch refuses to build or sample a distribution from NaN, or from a deviation that has reached 0."""
    frames = traceback.extract_tb(error.__traceback__)
    in_distribution = bool(frames) and "/torch/distributions/" in frames[-1].filename
    about_values = any(words in str(error) for words in ("found invalid values", "nan", "std >= 0"))
    return isinstance(error, ValueError | RuntimeError) and in_distribution and about_values
