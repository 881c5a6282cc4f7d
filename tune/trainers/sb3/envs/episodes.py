"""Wrappers that make a test env play a given list of episodes and score each one."""

import contextlib
import copy
import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from tune.algorithms.masks import mask_size
from tune.algorithms.vec_env import check_finite
from tune.core.config import Scenario
from tune.core.errors import KeyPath
from tune.core.forking import in_fork
from tune.core.objective import Metric
from tune.trainers.sb3.envs.conforming import Step
from tune.trainers.sb3.envs.layers import layers_of, time_limit_of
from tune.trainers.sb3.envs.learning_wrappers import States, teach
from tune.trainers.sb3.envs.metrics import Tally
from tune.trainers.sb3.envs.own_vector import FINAL, rows_of
from tune.trainers.sb3.envs.random_play import episode_length, longest_table
from tune.trainers.sb3.global_generators import seed_globals

RESULT_KEY = "tune_episode"
DEFAULT_STEP_CAP = 10_000
ATARI_STEP_CAP = 27_000  # This is half an hour of play, the customary limit.
ENDLESS_STEPS = 200_000  # An episode that outlasts this and the env's tables is taken never to end.
ENDLESS_SECONDS = 600


@dataclass(frozen=True)
class EpisodeResult:
    index: int
    reward: float
    length: int
    metrics: dict[str, float]
    capped: bool
    absent: frozenset[str] = frozenset()  # No info of the episode had these keys.


class RawReward(gym.Wrapper):
    """The sum of the episode's rewards, below the wrappers that only shape them."""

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


def step_cap_finder(build: Callable[[], gym.Env], episode: Scenario) -> Callable[[], int]:
    """Its function tells a long episode from an endless one, by playing another instance at random, once."""

    def whole_length() -> int:
        with contextlib.closing(build()) as env:
            length = episode_length(env, episode, ENDLESS_STEPS)
            # Random actions may end early what a good agent plays to the end of the data.
            return max(2 * length, longest_table(env) + 1) if length else 0

    return functools.cache(lambda: in_fork(whole_length, ENDLESS_SECONDS) or 0)


class EpisodeQueue(gym.Wrapper):
    """Each reset starts the next queued episode. With none left, the env is left alone and idles."""

    def __init__(
        self,
        env: gym.Env,
        metrics: dict[KeyPath, Metric],
        step_cap: int | None,
        find_step_cap: Callable[
            [], int
        ],  # It is asked once an episode with no limit reaches the default cap.
        rebuild: Callable[[], gym.Env] | None,  # This is for an env that carries state between episodes.
    ) -> None:
        super().__init__(env)
        self._metrics, self._rebuild = metrics, rebuild
        self._step_cap, self._find_step_cap = step_cap or time_limit_of(env), find_step_cap
        self._queue: deque[tuple[int, Scenario]] = deque()
        self._states: States = {}
        self._playing: int | None = None
        self._is_used = False
        self._observation: Any = env.observation_space.sample()

    def queue_episodes(self, episodes: list[tuple[int, Scenario]], states: States) -> None:
        if self._rebuild and self._is_used:
            self.env.close()
            self.env = self._rebuild()
        self._queue, self._states, self._is_used = deque(episodes), states, True

    def seed_process(self, seed: int) -> None:
        seed_globals(seed % 2**32)

    def masks_in_play(self) -> np.ndarray:
        idle = self._playing is None
        masks = np.ones(mask_size(self.action_space)) if idle else self.get_wrapper_attr("action_masks")()
        return np.asarray(masks, bool).ravel()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._playing, self._length, self._tally = None, 0, Tally(self._metrics)
        if not self._queue:
            return self._observation, {}
        self._playing, scenario = self._queue.popleft()
        teach(self.env, self._states, frozen=True)
        self._observation, info = self.env.reset(seed=scenario.seed, options=copy.deepcopy(scenario.options))
        return self._observation, info

    def step(self, action: Any) -> Step:
        if self._playing is None:
            return self._observation, 0.0, False, False, {}
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self._length += 1
        self._tally.see(info)
        capped = not (terminated or truncated) and self._is_at_cap()
        if not (terminated or truncated or capped):
            return self._observation, reward, False, False, {}
        raw: Any = raw_reward_of(self.env)
        metrics = self._tally.values(self.env, raw.total, capped)
        result = EpisodeResult(self._playing, raw.total, self._length, metrics, capped, self._tally.absent)
        return self._observation, reward, terminated, truncated or capped, {RESULT_KEY: result}

    def _is_at_cap(self) -> bool:
        if self._step_cap:
            return self._length >= self._step_cap
        return self._length >= DEFAULT_STEP_CAP and self._length >= self._find_step_cap()


class VectorForTests(VecEnv):
    """It plays one episode at a time. The policy acts for every member, since they may share a world."""

    def __init__(self, queue: EpisodeQueue) -> None:
        self.queue = queue
        super().__init__(self._core.vector.size, self._core.observation_space, self._core.action_space)

    @property
    def _core(self) -> Any:
        return self.queue.unwrapped

    def reset(self) -> VecEnvObs:
        self.queue.reset()
        return self._core.observations

    def step_async(self, actions: np.ndarray) -> None:
        self._core.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        core = self._core
        check_finite((), actions=core.actions)
        _, reward, terminated, truncated, info = self.queue.step(rows_of(core.actions, core.member))
        check_finite(core.observations, reward)
        dones = core.ended | terminated | truncated
        infos = [{FINAL: rows_of(core.observations, row)} if done else {} for row, done in enumerate(dones)]
        infos[0] |= info
        observations = self.reset() if terminated or truncated else core.observations
        return observations, np.zeros(self.num_envs, np.float32), dones, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [self.queue.get_wrapper_attr(attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.queue.set_wrapper_attr(attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Each member has its masks. Any other method is called once."""
        if method_name in ("action_masks", "masks_in_play"):
            return self._core.vector.call("action_masks", list(self._get_indices(indices)))
        return [self.queue.get_wrapper_attr(method_name)(*args, **kwargs)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.queue.close()
