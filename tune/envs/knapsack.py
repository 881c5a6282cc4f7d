"""A small task with action masks."""

from typing import Any

import gymnasium as gym
import numpy as np


class Knapsack(gym.Env):
    """Pack random items, one per step, for the most value. An item that is taken or too heavy ends the episode.

    The observation is the room left, then each item's weight and value. A taken item's are zero.
    """

    def __init__(self, n_items: int = 10, capacity: float = 2.0) -> None:
        self.n_items = n_items
        self.capacity = capacity
        self.observation_space = gym.spaces.Box(0, max(capacity, 1), (1 + 2 * n_items,), np.float32)
        self.action_space = gym.spaces.Discrete(n_items)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.weights, self.values = self.np_random.uniform(0.05, 1, (2, self.n_items))
        self.room = self.capacity
        return self._observation(), {}

    def action_masks(self) -> np.ndarray:
        return (self.weights > 0) & (self.weights <= self.room)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self.action_masks()[action]:
            return self._observation(), -1.0, True, False, {"invalid": True}
        value = float(self.values[action])
        self.room -= self.weights[action]
        self.weights[action] = self.values[action] = 0
        return self._observation(), value, not self.action_masks().any(), False, {"invalid": False}

    def _observation(self) -> np.ndarray:
        return np.concatenate([[self.room], self.weights, self.values], dtype=np.float32)
