"""A vector env that the study's factory made: SB3's or Gymnasium's, behind one interface."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from tune.core.errors import TuneError
from tune.trainers.sb3.envs.conforming import as_numbers, plain_space
from tune.trainers.sb3.envs.layers import all_layers

Infos = list[dict[str, Any]]
# Observations, rewards, terminated, truncated and infos.
VectorStep = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Infos]
FINAL = "terminal_observation"
_FLUSHING_STEPS = 100
warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # a probe tells what follows from that


class OwnVector(Protocol):
    made: Any
    size: int
    observation_space: gym.Space  # of one member
    action_space: gym.Space
    resets_at_once: bool  # a member's last step gives its next first observation, and the last in info[FINAL]
    needs_resets: bool  # it never resets a member by itself
    follows_reset_seed: bool  # as far as is known

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Any: ...

    def step(self, actions: Any) -> VectorStep: ...

    def can_reset_some(self) -> bool:
        """It may have to try, so reset the vector afterwards."""

    def reset_some(self, members: np.ndarray) -> Any:
        """The first observations of the members with these indices."""

    def has(self, name: str) -> bool: ...

    def attribute(self, name: str) -> list[Any]: ...

    def call(self, name: str, members: list[int], *args: Any, **kwargs: Any) -> list[Any]: ...


def own_vector(made: VecEnv | VectorEnv) -> OwnVector:
    return _Sb3Vector(made) if isinstance(made, VecEnv) else _GymnasiumVector(made)


def map_arrays(function: Any, *batches: Any) -> Any:
    """Over the arrays in equally nested dicts and tuples. A tuple of texts is a batch, not a container."""
    first = batches[0]
    if isinstance(first, dict):
        return {key: map_arrays(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple) and not isinstance(first[0], str):
        return tuple(map_arrays(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def rows_of(batch: Any, rows: Any) -> Any:
    return map_arrays(lambda values: copy.copy(values[rows]), batch)


def stacked(values: Iterable[Any]) -> Any:
    return map_arrays(lambda *rows: np.stack(rows), *values)


def _own_arrays(batch: Any) -> Any:
    """A vector env may write each step into the same arrays, or give tensors."""
    return map_arrays(lambda rows: np.array(rows if isinstance(rows, tuple) else as_numbers(rows)), batch)


class _Sb3Vector:
    resets_at_once = follows_reset_seed = True
    needs_resets = False

    def __init__(self, made: VecEnv) -> None:
        self.made, self.size = made, made.num_envs
        self.observation_space, self.action_space = map(
            plain_space, (made.observation_space, made.action_space)
        )

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        if seed is not None:
            self.made.seed(seed)
        if options:
            self.made.set_options(options)
        return _own_arrays(self.made.reset())

    def step(self, actions: Any) -> VectorStep:
        if not isinstance(actions, np.ndarray):
            actions = [rows_of(actions, index) for index in range(self.size)]
        observations, rewards, dones, infos = self.made.step(actions)
        dones = np.asarray(dones, bool).reshape(-1)
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        rewards = as_numbers(rewards).reshape(-1)
        return _own_arrays(observations), rewards, dones & ~truncated, truncated, list(map(dict, infos))

    def can_reset_some(self) -> bool:
        return type(self.made) in (DummyVecEnv, SubprocVecEnv)  # a vector wrapper would not see the reset

    def reset_some(self, members: np.ndarray) -> Any:
        return stacked(first for first, _ in self.made.env_method("reset", indices=members.tolist()))

    def has(self, name: str) -> bool:
        try:
            return self.made.has_attr(name)
        except NotImplementedError:  # a hand-written VecEnv seldom has attributes
            return False

    def attribute(self, name: str) -> list[Any]:
        if not self.has(name):  # asking a SubprocVecEnv for it would end its processes
            raise AttributeError(name)
        return self.made.get_attr(name)

    def call(self, name: str, members: list[int], *args: Any, **kwargs: Any) -> list[Any]:
        return self.made.env_method(name, *args, indices=members, **kwargs)


class _KeptOptions(dict):
    """Gymnasium's vector envs take the mask out of the options, so that their wrappers would reset every member."""

    def pop(self, key: Any, *default: Any) -> Any:
        return self.get(key, *default)


class _GymnasiumVector:
    def __init__(self, made: Any) -> None:
        self.made, self.size = made, made.num_envs
        # SuperSuit gives a member's spaces as the vector's, and resets within the step without saying so.
        is_supersuits = type(made).__module__.startswith("supersuit.")
        self.observation_space, self.action_space = (
            plain_space(getattr(made, name if is_supersuits else f"single_{name}"))
            for name in ("observation_space", "action_space")
        )
        self._core = made.unwrapped
        self._has_members = self.follows_reset_seed = isinstance(self._core, SyncVectorEnv | AsyncVectorEnv)
        # The metadata may be a dict that all vectors of one env class share.
        mode = getattr(self._core, "autoreset_mode", None) or made.metadata.get("autoreset_mode")
        mode = AutoresetMode.SAME_STEP if is_supersuits else AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.resets_at_once, self.needs_resets = (
            mode == AutoresetMode.SAME_STEP,
            mode == AutoresetMode.DISABLED,
        )
        # Gymnasium then forgets that it has reset a member, and spends the next step on resetting it again.
        self._forgets_resets = mode == AutoresetMode.NEXT_STEP and not getattr(
            self._core, "shared_memory", True
        )
        self._ending_actions: Any = None
        self._statistics_keys = [
            layer._stats_key for layer in all_layers(made) if isinstance(layer, RecordEpisodeStatistics)
        ]

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        for _ in range(_FLUSHING_STEPS if self._forgets_resets else 0):
            if self._ending_actions is not None:
                self.step(self._ending_actions)
        return _own_arrays(self.made.reset(seed=seed, **({"options": options} if options else {}))[0])

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, info = self.made.step(actions)
        rewards = as_numbers(rewards).reshape(-1)
        if len(rewards) != self.size:
            raise TuneError(
                f"the vector env stepped {len(rewards)} of its {self.size} envs. It must step them all"
            )
        infos = _per_member(info, self.size) if isinstance(info, dict) else list(map(dict, info))
        for each in infos if len(info) else ():
            if each.get("final_obs") is not None:
                # Beside it are the next episode's first info, and the statistics of a vector wrapper.
                statistics = {key: each[key] for key in self._statistics_keys if key in each}
                last = statistics | each.get("final_info", {}) | {FINAL: each["final_obs"]}
                each.clear()
                each.update(last)
        terminated, truncated = (
            as_numbers(flags).reshape(-1).astype(bool) for flags in (terminated, truncated)
        )
        self._ending_actions = actions if self._forgets_resets and (terminated | truncated).any() else None
        return _own_arrays(observations), rewards, terminated, truncated, infos

    def can_reset_some(self) -> bool:
        if self._forgets_resets and self.size > 1:
            return False
        if self.size == 1 or self.needs_resets or (self._has_members and self._core is self.made):
            return True
        actions = batch_space(self.action_space, self.size)
        actions.seed(0)
        others = slice(1, None)
        start = rows_of(self.reset(0, None), others)
        moved = rows_of(self.step(actions.sample())[0], others)
        try:
            after = self._reset_with_mask(np.array([0]))
        except Exception:  # each library refuses an option in its own way
            return False
        if _length(after) == 1:
            return True
        kept = data_equivalence(rows_of(after, others), moved, exact=True)
        return kept and (self._has_members or not data_equivalence(start, moved, exact=True))

    def reset_some(self, members: np.ndarray) -> Any:
        if len(members) == self.size:
            return self.reset(None, None)
        first = self._reset_with_mask(members)
        return rows_of(first, members) if _length(first) == self.size else first  # EnvPool gives only those

    def _reset_with_mask(self, members: np.ndarray) -> Any:
        mask = np.zeros(self.size, bool)
        mask[members] = True
        return self.reset(None, _KeptOptions(reset_mask=mask))

    def has(self, name: str) -> bool:
        return (
            all(self._core.call("has_wrapper_attr", name)) if self._has_members else hasattr(self._core, name)
        )

    def attribute(self, name: str) -> list[Any]:
        if not self._has_members:
            return [getattr(self._core, name)] * self.size
        if not self.has(name):
            raise AttributeError(name)
        return list(self._core.call("get_wrapper_attr", name))

    def call(self, name: str, members: list[int], *args: Any, **kwargs: Any) -> list[Any]:
        """It reaches every member. A method of the vector itself gives a value for each, or one for all."""
        if self._has_members:
            results = self._core.call(name, *args, **kwargs)
        elif name == "set_wrapper_attr":
            results = setattr(self._core, *args)  # type: ignore[func-returns-value]
        else:
            results = getattr(self._core, name)(*args, **kwargs)
        one_each = _has_one_each(results, self.size)
        return [results[index] if one_each else results for index in members]


def _length(batch: Any) -> int:
    lengths: list[int] = []
    map_arrays(lambda rows: lengths.append(len(rows)), batch)
    return lengths[0]


def _has_one_each(values: Any, size: int) -> bool:
    return (isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0) and len(values) == size


def _per_member(info: dict[str, Any], size: int) -> Infos:
    infos: Infos = [{} for _ in range(size)]
    for key, values in info.items():
        if key[:1] == "_" and key[1:] in info:
            continue
        if isinstance(values, dict):
            values = _per_member(values, size)
        elif isinstance(values, np.ndarray) and values.shape[:1] == (size,):
            values = values.tolist() if values.ndim == 1 else values.copy()
        elif not _has_one_each(values, size):
            values = [values] * size
        for each, value, has_it in zip(infos, values, info.get(f"_{key}", [True] * size), strict=True):
            if has_it:
                each[key] = value
    return infos
