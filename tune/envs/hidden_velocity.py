"""Control tasks with their velocities hidden, so that an agent needs memory. The ids are RL Zoo's."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

VELOCITY_COLUMNS = {
    "CartPole-v1": [1, 3],
    "MountainCar-v0": [1],
    "MountainCarContinuous-v0": [1],
    "Pendulum-v1": [2],
    "LunarLander-v3": [2, 3, 5],
    "LunarLanderContinuous-v3": [2, 3, 5],
}


class HideColumns(gym.ObservationWrapper):
    """Set some columns of a vector observation to zero. The shape stays the same."""

    def __init__(self, env: gym.Env, columns: list[int]) -> None:
        super().__init__(env)
        self.mask = np.ones(env.observation_space.shape or (), dtype=env.observation_space.dtype)
        self.mask[columns] = 0

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation * self.mask


def make_hidden_velocity_env(base_id: str, **kwargs: Any) -> gym.Env:
    """Build the bare env, so that `gym.make` adds one time limit and a study can change it."""
    base = gym.spec(base_id)
    env: Any = load_env_creator(str(base.entry_point))(**base.kwargs | kwargs)
    return HideColumns(env, VELOCITY_COLUMNS[base_id])


def register_hidden_velocity_envs() -> None:
    for base_id in VELOCITY_COLUMNS:
        base = gym.spec(base_id)
        env_id = base_id.replace("-v", "NoVel-v")
        if env_id not in gym.registry:
            gym.register(
                env_id,
                entry_point=f"{__name__}:make_hidden_velocity_env",
                kwargs={"base_id": base_id},
                max_episode_steps=base.max_episode_steps,
                reward_threshold=base.reward_threshold,
            )
