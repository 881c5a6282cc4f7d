"""A small goal-conditioned task with sparse rewards, for hindsight experience replay."""

from typing import Any

import gymnasium as gym
import numpy as np

STEP_LENGTH = 0.15
GOAL_RADIUS = 0.1


class ReachGoal(gym.Env):
    """Move a point in a square. Every step away from the goal costs 1."""

    def __init__(self) -> None:
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(-1, 1, (2,), np.float32) for key in keys}
        )
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.position = np.clip(self.position + STEP_LENGTH * action, -1, 1).astype(np.float32)
        reward = float(self.compute_reward(self.position, self.goal, None))
        return self._observation(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        """For one step or a batch, as HER calls it."""
        return np.where(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > GOAL_RADIUS, -1.0, 0.0)

    def _observation(self) -> dict[str, np.ndarray]:
        position = self.position
        return {
            "observation": position.copy(),
            "achieved_goal": position.copy(),
            "desired_goal": self.goal.copy(),
        }
