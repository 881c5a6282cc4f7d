"""Measure what an agent's actions cost, and charge it for them in training."""

from typing import Any

import gymnasium as gym
import numpy as np


class Energy(gym.Wrapper):
    """`info["energy"]` is the episode's sum of squared actions so far."""

    def __init__(self, env: gym.Env, price: float = 0.0) -> None:
        super().__init__(env)
        self.price = price
        self.energy = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.energy = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        used = float(np.square(action).sum())
        self.energy += used
        charged = float(reward) - self.price * used
        return observation, charged, terminated, truncated, info | {"energy": self.energy}
