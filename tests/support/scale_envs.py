"""Small envs whose values are far from 1, or that need chance or masks. Each has a known best score."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback


class Dial(gym.Env):
    """Set a dial to `middle` plus or minus `swing`, as a cue says, 10 times. The best score is 10 * pay.

    The cue is shown as `offset` plus or minus `size`. An action outside the env's own space is an error.
    """

    def __init__(self, low=-1, high=1, middle=0, swing=0.7, actions="float32", **units):
        self.action_space = spaces.Box(float(low), float(high), (1,), np.dtype(actions).type)
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (1,), np.dtype(units.get("shown", "float32")).type
        )
        self.middle, self.swing = middle, swing
        self.offset, self.size, self.pay = units.get("offset", 0), units.get("size", 1), units.get("pay", 1)

    def _look(self):
        self.cue = self.np_random.choice((-1, 1))
        return np.array([self.offset + self.size * self.cue], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._look(), {}

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is outside {self.action_space}")
        miss = abs(float(action[0]) - self.middle - self.swing * self.cue) / self.swing
        self.steps += 1
        return self._look(), self.pay / (1 + miss**2), self.steps == 10, False, {}


class Locks(gym.Env):
    """Four locks, each opened by one of two unseen keys. A coin scores -8, and any fixed key -30."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.keys, self.steps = list(self.np_random.permutation([0, 0, 1, 1])), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if (np.sum(action) > 0) == self.keys[-1]:
            self.keys.pop()
        return np.zeros(1, np.float32), -1.0, not self.keys, self.steps == 30, {}


class Basket(gym.Env):
    """Take 3 of 5 items worth 0 to 4, none twice. The env trusts its mask, so the best legal score is 9."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.steps = np.ones(5, bool), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left[action], self.steps = False, self.steps + 1
        return np.array([self.steps / 3], np.float32), float(action), self.steps == 3, False, {}

    def action_masks(self):
        return self.left


class LeansLate(BaseCallback):
    """Makes a policy lean a little to its first action, and after 256 steps to its last."""

    def _on_step(self):
        with torch.no_grad():
            self.model.policy.action_net.bias.zero_()[0 if self.num_timesteps <= 256 else -1] = 0.1
        return True


if "WideDial-v0" not in gym.registry:
    gym.register("WideDial-v0", Dial, kwargs={"low": 100, "high": 3000, "middle": 1500, "swing": 1000})
