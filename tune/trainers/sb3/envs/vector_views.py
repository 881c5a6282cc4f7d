"""A factory's vector env as SB3 trains on it, and as one env that plays test episodes."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from operator import setitem
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from tune.algorithms.vec_env import check_finite
from tune.core.errors import SpecError
from tune.trainers.sb3.envs.conforming import Step, conformer
from tune.trainers.sb3.envs.own_vector import FINAL, Infos, OwnVector, map_arrays, rows_of, stacked


class VectorForTraining(VecEnv):
    """Whatever the vector's own way, a member is reset within the step that ends its episode.

    One that can only be reset by its next step cannot be. That step becomes an episode of its own, cut at once
    and leading back to the same observation, which leaves the values that are learnt almost as they are.
    """

    def __init__(self, vector: OwnVector, time_limit: int | None) -> None:
        self.vector = vector
        self._time_limit = time_limit
        self._resets_some = bool(time_limit or not vector.resets_at_once) and vector.can_reset_some()
        if time_limit and not self._resets_some:
            problem = "this vector env cannot reset one of its envs alone. Set the time limit in its factory."
            raise SpecError(("env", "max_episode_steps"), problem)
        self.wastes_a_step = not (vector.resets_at_once or self._resets_some)
        self._conform = conformer(vector.observation_space)
        self._began = time.time()
        super().__init__(vector.size, vector.observation_space, vector.action_space)

    def inner_layers(self) -> list[Any]:
        return [self.vector.made]

    def reset(self) -> VecEnvObs:
        self._observations = self.vector.reset(self._seeds[0], None)
        self._reset_seeds()
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._awaiting_reset: list[int] = []
        check_finite(self._observations)
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        check_finite((), actions=self._actions)
        observations, rewards, terminated, truncated, infos = self.vector.step(
            map_arrays(np.copy, self._actions)
        )
        check_finite(observations, rewards)
        self._returns += rewards
        self._lengths += 1
        by_itself = terminated | truncated
        dones = by_itself | (self._lengths >= self._time_limit) if self._time_limit else by_itself.copy()
        ended = dones.nonzero()[0]
        for index in ended.tolist():
            self._end_episode(index, infos[index], observations, by_itself[index], terminated[index])
        for index in self._awaiting_reset:
            infos[index] = {FINAL: rows_of(self._observations, index), "TimeLimit.truncated": True}
            dones[index], self._returns[index], self._lengths[index] = True, 0.0, 0
        due = ended[~by_itself[ended]] if self.vector.resets_at_once else ended
        if self.wastes_a_step:
            self._awaiting_reset = due.tolist()
        elif len(due):
            map_arrays(
                lambda rows, first: setitem(rows, due, first), observations, self.vector.reset_some(due)
            )
        self._observations = observations
        return observations, rewards.astype(np.float32), dones, infos

    def _end_episode(
        self, index: int, info: dict, observations: Any, by_itself: bool, terminated: bool
    ) -> None:
        if not (self.vector.resets_at_once and by_itself):
            info[FINAL] = rows_of(observations, index)
        if FINAL in info:
            info[FINAL] = self._conform(info[FINAL])
        info["TimeLimit.truncated"] = not terminated
        seconds = time.time() - self._began
        info.setdefault(
            "episode", {"r": float(self._returns[index]), "l": int(self._lengths[index]), "t": seconds}
        )
        self._returns[index], self._lengths[index] = 0.0, 0

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        values = [None] * self.num_envs if attr_name == "render_mode" else self.vector.attribute(attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def has_attr(self, attr_name: str) -> bool:
        return self.vector.has(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self.vector.call(method_name, list(self._get_indices(indices)), *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.vector.made.close()


class VectorAsOneEnv(gym.Env):
    """Each episode is that of one member, which gets exactly the episode's seed.

    The member changes with the seed, since a factory may give each its own data. The others take `actions`,
    if someone sets them before each step, and else the member's own.
    """

    def __init__(self, vector: OwnVector, remake: Callable[[int], OwnVector] | None = None) -> None:
        """`remake` gives a new vector with a seed, for one that takes its seed only when it is made."""
        self.vector = vector
        self._remake = remake
        self.member = 0
        self.actions: Any = None
        self.observation_space, self.action_space = vector.observation_space, vector.action_space
        self.metadata = dict(vector.made.metadata)

    def inner_layers(self) -> list[Any]:
        return [self.vector.made]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.member = seed % self.vector.size
            seed -= self.member
            if self._remake:
                self.close()
                self.vector = self._remake(seed)
        self.observations = self.vector.reset(seed, options)
        return rows_of(self.observations, self.member), {}

    def step(self, action: Any) -> Step:
        rewards, terminated, truncated, infos = self._step_all(action)
        member, ended = self.member, self.ended
        if ended.any() and not ended[member] and self.vector.needs_resets:
            self.vector.reset_some(ended.nonzero()[0])
        info = infos[member]
        is_final = FINAL in info and ended[member]
        observation = info.pop(FINAL) if is_final else rows_of(self.observations, member)
        return observation, rewards[member], bool(terminated[member]), bool(truncated[member]), info

    def _step_all(self, action: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, Infos]:
        actions = self._for_all(action) if self.actions is None else map_arrays(np.copy, self.actions)
        self.observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        self.ended = terminated | truncated
        return rewards, terminated, truncated, infos

    def _for_all(self, action: Any) -> Any:
        actions = stacked([action] * self.vector.size)
        space = self.action_space
        if self.vector.size > 1 and isinstance(space, gym.spaces.Discrete) and self._has_masks:
            allowed = np.argmax(self.vector.call("action_masks", list(range(self.vector.size))), axis=1)
            actions = np.where(np.arange(self.vector.size) == self.member, actions, space.start + allowed)
        return actions

    @cached_property
    def _has_masks(self) -> bool:
        return self.vector.has("action_masks")

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or self.vector.has(name)

    def get_wrapper_attr(self, name: str) -> Any:
        if hasattr(self, name) or not self.vector.has(name):
            return getattr(self, name)
        if name == "action_masks" or callable(value := self.vector.attribute(name)[self.member]):
            return partial(self._call, name)
        return value

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.vector.call(name, [self.member], *args, **kwargs)[0]

    def render(self) -> Any:
        made = self.vector.made
        frames = made.get_images() if isinstance(made, VecEnv) else made.render()
        return None if frames is None else frames[self.member % len(frames)]

    def close(self) -> None:
        self.vector.made.close()
