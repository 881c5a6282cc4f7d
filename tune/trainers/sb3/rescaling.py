"""Let a policy act in a range that it can explore, while the env gets its own units.

A new Gaussian policy draws values around 0, with a deviation of 1. It would never leave the low end of
100 to 3,000 watts, and would only ever hit the two ends of a range of 0.001.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from tune.trainers.sb3.config import RESCALED, SB3Config
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.model.families import family_of

USABLE_WIDTHS = (0.5, 6.0)  # A range that holds 0 and is this wide is left as it is.
NO_BOUND = 1e12  # People write float32's largest value, or the like, for infinity.
# How far a policy can go where there is no bound. One that squashes explores all of that range at first.
REACH, SQUASHED_REACH = 10.0, 5.0


@dataclass(frozen=True)
class ActionScale:
    """Plain data that is saved in the model. Each list has a value for each element of the action.

    Between two bounds, -1 to 1 spans the range. Without one, x becomes sinh(x), counted from the other bound
    if there is one: that is linear near 0 and exponential further out.
    """

    low: list[float | None]
    high: list[float | None]
    whole: list[bool]
    shape: list[int]
    dtype: str
    reach: float

    @classmethod
    def of(cls, envs: VecEnv, reach: float) -> Self:
        space: Any = envs.action_space
        leaves = repair_of(envs).action_leaves or [space]  # Joined actions are all floats.
        whole = [np.dtype(leaf.dtype).kind != "f" for leaf in leaves for _ in np.ndindex(*leaf.shape)]
        low, high = (
            [
                value if abs(value) < NO_BOUND else None
                for value in np.where(is_bound, values, np.inf).tolist()
            ]
            for values, is_bound in (
                (space.low.ravel(), space.bounded_below.ravel()),
                (space.high.ravel(), space.bounded_above.ravel()),
            )
        )
        return cls(low, high, whole, list(map(int, space.shape)), space.dtype.name, reach)

    def to_document(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @cached_property
    def terms(self) -> dict[str, np.ndarray]:
        low, high = np.array(self.low, float), np.array(self.high, float)  # None becomes NaN.
        whole, is_open = np.array(self.whole), np.isnan(low + high)
        bound = np.nan_to_num(np.fmin(low, high))
        # Half a step more at each end gives every integer the same share.
        half_width = (high - low + whole) / 2
        return {
            "centre": np.where(is_open, bound, (low + high) / 2),
            "unit": np.where(is_open, np.maximum(abs(bound), 1), half_width),
            "low": np.nan_to_num(low, nan=-np.inf),
            "high": np.nan_to_num(high, nan=np.inf),
            "is_open": is_open,
            "whole": whole,
        }

    @property
    def is_open(self) -> bool:
        return None in (*self.low, *self.high)

    @property
    def policy_space(self) -> spaces.Box:
        terms = self.terms
        low, high = (
            np.where(terms["is_open"], self.reach * np.isinf(terms[end]), 1).reshape(self.shape)
            for end in ("low", "high")
        )
        return spaces.Box(-low.astype(np.float32), high.astype(np.float32))

    def for_env(self, chosen: Any, xp: Any = np) -> Any:
        """From a batch of the policy's actions, as a numpy array or, for ONNX, a torch tensor."""
        terms = {name: xp.asarray(values) for name, values in self.terms.items()}
        rows = chosen.reshape(-1, len(self.low))
        rows = rows.astype(np.float64) if xp is np else rows.double()
        rows = xp.where(terms["is_open"], (xp.exp(rows) - xp.exp(-rows)) / 2, rows)
        rows = terms["centre"] + terms["unit"] * rows
        rows = xp.where(terms["whole"], xp.round(rows), rows)
        rows = xp.minimum(xp.maximum(rows, terms["low"]), terms["high"]).reshape(-1, *self.shape)
        return rows.astype(self.dtype) if xp is np else rows.to(getattr(xp, self.dtype))

    @property
    def notes(self) -> list[str]:
        stretched = f"an action x with no bound becomes sinh(x), for x up to {self.reach:g}"
        return [RESCALED, *["actions are rounded to integers"] * any(self.whole), *[stretched] * self.is_open]


def scale_for(config: SB3Config, envs: VecEnv) -> ActionScale | None:
    """None where the policy is to act in the env's own units."""
    asked, squashes = config.env.rescale_actions, family_of(config).squashes_actions
    if not asked or not isinstance(envs.action_space, spaces.Box):
        return None
    scale = ActionScale.of(envs, SQUASHED_REACH if squashes else REACH)
    if asked is True or scale.is_open or any(scale.whole):
        return scale
    low, high = np.array(scale.low), np.array(scale.high)
    usable = (low <= 0) & (high >= 0) & (high - low >= USABLE_WIDTHS[0]) & (high - low <= USABLE_WIDTHS[1])
    return None if squashes or usable.all() else scale


def rescaled(envs: VecEnv, scale: ActionScale | None) -> VecEnv:
    """Test envs get the train env's scale, so that an action means the same whatever their own bounds are."""
    return _VecRescaled(envs, scale) if scale else envs


def in_own_units(envs: VecEnv) -> VecEnv:
    return envs.venv if isinstance(envs, _VecRescaled) else envs


class _VecRescaled(VecEnvWrapper):
    def __init__(self, envs: VecEnv, scale: ActionScale) -> None:
        super().__init__(envs, action_space=scale.policy_space)
        self._scale = scale

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self._scale.for_env(actions))

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()
