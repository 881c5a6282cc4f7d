"""Every step of some test episodes, as the env gave them, in an .npz file."""

import copy
import io
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from tune.storage.folders.run_folder import write_atomically
from tune.trainers.sb3.envs.conforming import Step
from tune.trainers.sb3.envs.episodes import raw_reward_of

Episode = list[dict[str, Any]]  # a row for each step, by the names of the file's arrays


class StepRecorder(gym.Wrapper):
    """Sits below normalisation and frame stacking, and sees each episode's last observation."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._episodes: list[Episode] = []
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation = copy.deepcopy(observation)
        self._episodes.append([])
        self._raw: Any = raw_reward_of(self.env)
        self._scored = 0.0
        return observation, info

    def step(self, action: Any) -> Step:
        row = _by_key("observations", self._observation) | _by_key("actions", copy.deepcopy(action))
        result = observation, _, terminated, truncated, _ = self.env.step(action)
        self._observation = copy.deepcopy(observation)
        reward, self._scored = self._raw.total - self._scored, self._raw.total
        self._episodes[-1].append(
            row
            | {"rewards": reward, "terminated": bool(terminated), "truncated": bool(truncated)}
            | _by_key("next_observations", self._observation)
        )
        return result

    def recorded_steps(self) -> list[Episode]:
        return self._episodes


def _by_key(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | tuple):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {full: leaf for key, part in parts for full, leaf in _by_key(f"{name}.{key}", part).items()}


def recorded_episodes(envs: VecEnv) -> list[Episode]:
    """In their order: env j of n played the episodes j, j + n and so on."""
    rounds = itertools.zip_longest(*envs.env_method("recorded_steps"))
    return [episode for episodes in rounds for episode in episodes if episode]


def write_trajectories(path: Path, episodes: list[Episode]) -> None:
    columns: dict[str, Any] = defaultdict(list)
    for index, episode in enumerate(episodes):
        episode[-1]["truncated"] |= not episode[-1]["terminated"]  # the step cap is above the recorder
        for row in episode:
            for name, value in (row | {"episode": index}).items():
                columns[name].append(value)
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **columns)
    write_atomically(path, content.getvalue())
