"""Wrappers that make a test env play a given list of episodes and score each one."""

import copy
from collections import deque
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from tune.core.config import Scenario
from tune.core.errors import KeyPath, SpecError, nearest
from tune.core.objective import Metric
from tune.trainers.sb3.envs.conforming import Step
from tune.trainers.sb3.envs.single_env import layers_of, public_names, time_limit_of
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv

RESULT_KEY = "tune_episode"
DEFAULT_STEP_CAP = 10_000
ATARI_STEP_CAP = 27_000  # half an hour of play, the customary limit


@dataclass(frozen=True)
class EpisodeResult:
    index: int
    reward: float
    length: int
    metrics: dict[str, float]
    capped: bool


class RawReward(gym.Wrapper):
    """The sum of the episode's rewards, before the study's wrappers."""

    total = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.total = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.total += float(result[1])
        return result


def raw_reward_of(env: gym.Env) -> RawReward | None:
    return next((layer for layer in layers_of(env) if isinstance(layer, RawReward)), None)


class EpisodeQueue(gym.Wrapper):
    """Each reset starts the next queued episode. With none left, the env is left alone and idles."""

    def __init__(self, env: gym.Env, metrics: dict[KeyPath, Metric], step_cap: int | None) -> None:
        super().__init__(env)
        self.raw: Any = raw_reward_of(env)
        self.metrics = metrics
        self.step_cap = step_cap or time_limit_of(env) or DEFAULT_STEP_CAP
        self.queue: deque[tuple[int, Scenario]] = deque()
        self.playing: int | None = None
        self.length = 0
        self.observation: Any = env.observation_space.sample()

    def queue_episodes(self, episodes: list[tuple[int, Scenario]]) -> None:
        self.queue = deque(episodes)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.playing, self.length = None, 0
        if not self.queue:
            return self.observation, {}
        self.playing, scenario = self.queue.popleft()
        self.observation, info = self.env.reset(seed=scenario.seed, options=copy.deepcopy(scenario.options))
        return self.observation, info

    def step(self, action: Any) -> Step:
        if self.playing is None:
            return self.observation, 0.0, False, False, {}
        self.observation, reward, terminated, truncated, info = self.env.step(action)
        self.length += 1
        capped = self.length >= self.step_cap and not (terminated or truncated)
        if not (terminated or truncated or capped):
            return self.observation, reward, False, False, {}
        metrics = measure(self.env, self.metrics, info, capped)
        result = EpisodeResult(self.playing, self.raw.total, self.length, metrics, capped)
        return self.observation, reward, terminated, truncated or capped, {RESULT_KEY: result}


def measure(
    env: gym.Env, metrics: dict[KeyPath, Metric], info: dict[str, Any], capped: bool
) -> dict[str, float]:
    """Of the episode that has just ended with `info`."""
    return {metric.name: _value_of(metric, env, info, capped, path) for path, metric in metrics.items()}


def _value_of(metric: Metric, env: gym.Env, info: dict[str, Any], capped: bool, path: KeyPath) -> float:
    if metric.method:
        if isinstance(core := env.unwrapped, VectorAsOneEnv) and core.vector.resets_at_once:
            problem = f"this vector env has reset before {metric.method} can be read."
            raise SpecError(
                path, f"{problem} Put the value into the last step's info, and write {{info: KEY}}."
            )
        if not env.has_wrapper_attr(metric.method):
            hint = nearest(metric.method, public_names(env))
            raise SpecError(path, f"the env has no method {metric.method!r}. {hint}")
        found = env.get_wrapper_attr(metric.method)
        value = found() if callable(found) else found
    elif metric.info:
        if metric.info not in info:
            hint = "It was cut short: raise evaluation.max_steps." if capped else nearest(metric.info, info)
            raise SpecError(path, f"the episode's last info has no key {metric.info!r}. {hint}")
        value = info[metric.info]
    else:
        value = getattr(raw_reward_of(env), "total", None)
    try:
        return float(np.asarray(value).reshape(()) if np.size(value) == 1 and np.ndim(value) else value)
    except (TypeError, ValueError) as error:
        raise SpecError(path, f"{metric.name} must be one number, not {repr(value)[:80]}.") from error
