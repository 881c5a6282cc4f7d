"""Take rewards and observations in any numeric form, and keep an env's arrays apart from everyone else's."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tune.core.errors import TuneError
from tune.core.user_code import OLD_GYM_ADVICE
from tune.study.seeds import SEED_LIMIT

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SCALARS = (float, int, np.number)


def as_numbers(value: Any) -> np.ndarray:
    """From an array, a list, a number, a torch tensor or whatever else numpy can read."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    return array if array.dtype.kind in "biuf" else array.astype(np.float64)


def as_array(value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Floats keep their precision, which normalisation can use."""
    try:
        array = as_numbers(value)
    except (TypeError, ValueError) as error:
        raise TuneError(f"the env gave the observation {repr(value)[:80]}, which is not numbers") from error
    if array.shape != shape:
        try:
            array = array.reshape(shape) if same_axes(array.shape, shape) else np.broadcast_to(array, shape)
        except ValueError as error:
            raise TuneError(
                f"the env gave an observation of shape {array.shape}, and its space has the shape {shape}"
            ) from error
    return array if array.dtype.kind == dtype.kind == "f" else array.astype(dtype)


def same_axes(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return [size for size in one if size != 1] == [size for size in other if size != 1]


def conformer(space: gym.Space) -> Callable[[Any], Any]:
    """A function that gives an observation the containers, shapes and types that `space` declares."""
    if isinstance(space, spaces.Dict):
        by_key = {key: conformer(part) for key, part in space.items()}
        return lambda value: {key: conform(part_at(value, key)) for key, conform in by_key.items()}
    if isinstance(space, spaces.Tuple):
        in_order = list(enumerate(map(conformer, space.spaces)))
        return lambda value: tuple(conform(part_at(value, index)) for index, conform in in_order)
    if not isinstance(space, ARRAY_SPACES):
        return lambda value: value
    shape, dtype = space.shape or (), np.dtype(space.dtype)
    if isinstance(space, spaces.Discrete):
        return lambda value: value if type(value) is int else as_array(value, (), dtype)[()]
    return lambda value: (
        value
        if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape
        else as_array(value, shape, dtype)
    )


def plain_space(space: Any) -> Any:
    """Gymnasium's own class for a subclass of it, or for the same space of Gym. SB3 and its files know no other."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Dict" in kinds:
        return spaces.Dict({key: plain_space(part) for key, part in space.spaces.items()}, sort_keys=False)
    if "Tuple" in kinds:
        return spaces.Tuple(map(plain_space, space.spaces))
    if type(space) in ARRAY_SPACES:
        return space
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec, space.dtype, start=getattr(space, "start", None))
    return spaces.MultiBinary(space.n) if "MultiBinary" in kinds else space


def part_at(observation: Any, key: Any) -> Any:
    try:
        return observation[key]
    except (LookupError, TypeError) as error:
        raise TuneError(f"the env's observation lacks the part {key!r}, which its space declares") from error


def copied(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray else copy.deepcopy(value)


def _one_reward(reward: Any) -> Any:
    if reward is not None:  # which numpy would read as NaN
        with contextlib.suppress(TypeError, ValueError):
            number = as_numbers(reward).reshape(())[()]
            return number if isinstance(number, np.floating) else float(number)
    raise TuneError(f"the env's reward must be one number, not {repr(reward)[:80]}")


class SeeThrough(gym.Wrapper):
    """Users' wrappers and callbacks get and set the attributes of the env below, as if ours were not there."""

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = name == "env" or name.startswith("_") or hasattr(type(self), name)
        if is_ours or not self.env.set_wrapper_attr(name, value, force=False):
            super().__setattr__(name, value)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return self.env.set_wrapper_attr(name, value, force=force)


class Conformed(SeeThrough):
    """Below a study's wrappers, which may be there to mend observations or to pay, it only copies."""

    def __init__(self, env: gym.Env, below_wrappers: bool = False) -> None:
        super().__init__(env)
        self._below_wrappers = below_wrappers
        if not below_wrappers:
            self.observation_space = plain_space(env.observation_space)
            self.action_space = plain_space(env.action_space)
        self._conform = copied if below_wrappers else conformer(self.observation_space)

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        if arguments.get("options") is None:
            arguments.pop("options", None)  # not every env takes it
        if arguments.get("seed"):
            arguments["seed"] %= SEED_LIMIT  # a first seed near the limit, plus an env's or episode's number
        first = self.env.reset(**arguments)
        if not isinstance(first, tuple):  # A bare observation of two numbers would unpack without an error.
            raise TuneError(f"a wrapper's reset does not return (observation, info). {OLD_GYM_ADVICE}")
        observation, info = first
        return self._conform(observation), info or {}

    def step(self, action: Any) -> Step:
        # The env may change its action, or keep it.
        given = action.copy() if type(action) is np.ndarray else action
        observation, reward, terminated, truncated, info = self.env.step(given)
        if not isinstance(reward, _SCALARS) and not (reward is None and self._below_wrappers):
            reward = _one_reward(reward)
        if terminated or truncated:
            # The reset that follows may write into the same array and the same dict.
            last = copied(self._conform(observation))
            return last, reward, bool(terminated), bool(truncated), dict(info or {})
        return self._conform(observation), reward, False, False, info or {}
