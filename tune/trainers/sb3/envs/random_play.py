"""Play an env with random actions: to learn how long its episodes are, or to start training in the middle of one."""

import contextlib
import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tune.core.config import Scenario
from tune.trainers.sb3.envs.conforming import SeeThrough, Step
from tune.trainers.sb3.envs.layers import all_layers

MAX_TABLE_ROWS = 5_000_000
STARTING_POINTS = 8


class RandomActions:
    def __init__(self, env: gym.Env, seed: int) -> None:
        self._space: Any = copy.deepcopy(env.action_space)  # The env may draw from its own.
        self._space.seed(seed)
        self._first: Any = None
        maskable = isinstance(self._space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
        self._masks = (
            maskable and env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")
        )

    def again(self) -> Any:
        """The same action each time, unless masks may forbid it."""
        if self._first is None or self._masks:
            self._first = self.draw()
        return copy.copy(self._first)

    def draw(self) -> Any:
        if not self._masks:
            return self._space.sample()
        mask = np.asarray(self._masks(), np.int8).ravel()
        if isinstance(self._space, spaces.Discrete):
            return self._space.sample(mask)
        if isinstance(
            self._space, spaces.MultiBinary
        ):  # To Gymnasium, 2 means that either value may be drawn.
            zero, one = mask.reshape(-1, 2).T
            return self._space.sample(
                np.where(zero == one, 2, one).astype(np.int8).reshape(self._space.shape)
            )
        return self._space.sample(tuple(np.split(mask, np.cumsum(self._space.nvec)[:-1])))


def begin(env: gym.Env, episode: Scenario) -> Any:
    """Reset it, and return the first observation."""
    options = {} if episode.options is None else {"options": copy.deepcopy(episode.options)}
    return env.reset(seed=episode.seed, **options)[0]


def episode_length(env: gym.Env, episode: Scenario, patience: int) -> int | None:
    """It is None if the episode outlasts both `patience` steps and the env's longest table."""
    actions = RandomActions(env, 0)
    begin(env, episode)
    for length in range(1, max(patience, longest_table(env)) + 2):
        if any(env.step(actions.draw())[2:4]):
            return length
    return None


def longest_table(env: gym.Env) -> int:
    """The most rows in an array, a list or a data frame that the env holds."""
    sizes = [0]
    for layer in all_layers(env):
        for value in vars(layer).values():
            with contextlib.suppress(TypeError):
                sizes.append(len(value))
    return max(size for size in sizes if size <= MAX_TABLE_ROWS)


def staggered(env: gym.Env, index: int, n_envs: int, length: int, timesteps: int) -> gym.Env:
    """Spread the train envs over an episode of `length` steps, which they would otherwise all walk in step.

    Where a few envs have too few steps to see all of it, each plays several stretches.
    """
    stretches = -(-STARTING_POINTS // n_envs) if timesteps < length else 1
    points = stretches * n_envs
    starts = [length * point // points for point in range(index, points, n_envs)]
    return _Staggered(env, starts, max(timesteps // points, 1))


class _Staggered(SeeThrough):
    def __init__(self, env: gym.Env, starts: list[int], stretch: int) -> None:
        super().__init__(env)
        self._starts, self._stretch, self._played = starts, stretch, 0

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        observation, info = self.env.reset(**arguments)
        self._played = 0
        if self._starts:
            start = self._starts.pop(0)
            actions = RandomActions(self.env, start)
            for _ in range(start):
                observation, _, terminated, truncated, info = self.env.step(actions.draw())
                if terminated or truncated:
                    return self.env.reset()
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._played += 1
        moves_on = bool(self._starts) and self._played >= self._stretch
        return observation, reward, terminated, truncated or moves_on, info
