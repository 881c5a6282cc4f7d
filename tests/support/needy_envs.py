"""Envs that need much of their machine."""

import gymnasium as gym
import numpy as np


class Hungry(gym.Env):
    """It takes its memory once a run is under way, as a replay buffer does, so a check does not show it."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, megabytes, library="numpy", fill=False):
        self.size, self.library, self.fill, self.steps = megabytes * 2**20, library, fill, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 50:
            self.held = self.allocate()
        return np.zeros(1, np.float32), float(action), self.steps % 4 == 0, False, {}

    def allocate(self):
        if self.library == "torch":
            import torch

            return torch.empty(self.size, dtype=torch.uint8)
        if self.library == "python":
            return bytes(self.size)
        return (np.ones if self.fill else np.empty)(self.size, np.uint8)
