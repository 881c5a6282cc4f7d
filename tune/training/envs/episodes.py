"""Wrappers that make a test env play a given list of episodes and score each one."""

import copy
from collections import deque
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium as gym

from tune.config.schema import Metric, Scenario
from tune.errors import KeyPath, SpecError, nearest
from tune.training.envs.single_env import time_limit_of
from tune.training.user_code import OLD_GYM_ADVICE

RESULT_KEY = "tune_episode"
DEFAULT_STEP_CAP = 10_000
ATARI_STEP_CAP = 27_000  # half an hour of play, the customary limit

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


@dataclass(frozen=True)
class EpisodeResult:
    index: int
    reward: float
    length: int
    metrics: dict[str, float]
    capped: bool


class RawReward(gym.Wrapper):
    """Sits below the study's wrappers, so that clipping or shaping cannot change the score."""

    total = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.total = 0.0
        first = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        if not isinstance(first, tuple):  # a bare observation of two numbers would unpack without an error
            raise SpecError(("env", "id"), f"its reset does not return (observation, info). {OLD_GYM_ADVICE}")
        return first

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.total += float(result[1])
        return result


class EpisodeQueue(gym.Wrapper):
    """Each reset starts the next queued episode. With none left, the env is left alone and idles."""

    def __init__(
        self, env: gym.Env, raw: RawReward, metrics: dict[KeyPath, Metric], step_cap: int | None
    ) -> None:
        super().__init__(env)
        self.raw = raw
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
        metrics = {
            metric.name: self.measure(path, metric, info, capped) for path, metric in self.metrics.items()
        }
        result = EpisodeResult(self.playing, self.raw.total, self.length, metrics, capped)
        return self.observation, reward, terminated, truncated or capped, {RESULT_KEY: result}

    def measure(self, path: KeyPath, metric: Metric, info: dict[str, Any], capped: bool) -> float:
        if metric.method:
            if not self.env.has_wrapper_attr(metric.method):
                methods = [name for name in dir(self.unwrapped) if not name.startswith("_")]
                raise SpecError(
                    path, f"the env has no method {metric.method!r}. {nearest(metric.method, methods)}"
                )
            found = self.env.get_wrapper_attr(metric.method)
            value = found() if callable(found) else found
        elif metric.info:
            if metric.info not in info:
                hint = (
                    "It was cut short: raise evaluation.max_steps." if capped else nearest(metric.info, info)
                )
                raise SpecError(path, f"the episode's last info has no key {metric.info!r}. {hint}")
            value = info[metric.info]
        else:
            return self.raw.total
        try:
            return float(value)
        except (TypeError, ValueError) as error:
            raise SpecError(path, f"{metric.name} must be one number, not {repr(value)[:80]}.") from error
