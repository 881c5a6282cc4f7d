"""Tiny envs with known answers, and what else the ACKTR tests share."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

SMALL_MLP = {"net_arch": [16]}
SMALL_LSTM = {"net_arch": [16], "lstm_hidden_size": 8}
SPACES = {
    "vector": spaces.Box(-1, 1, (3,)),
    "image": spaces.Box(0, 255, (1, 36, 36), np.uint8),
    "dict": spaces.Dict(position=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3)),
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary(2),
}


class Noise(gym.Env):
    """Random observations and rewards in any spaces. Episodes terminate and time out by turns."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        self.steps += 1
        reward = self.np_random.normal()
        return self.observation_space.sample(), reward, self.steps % 10 == 5, self.steps % 10 == 0, {}


class Recall(gym.Env):
    """Shows a cue of ±1, then blanks for `delay` steps, and pays if the last action names the cue.

    The second column of the observation is constant. Without memory a delayed cue earns half on average.
    """

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay=0, pay=1.0):
        self.delay, self.pay = delay, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1, 1], np.float32), {}

    def step(self, action):
        self.steps += 1
        done = self.steps > self.delay
        return np.array([0, 1], np.float32), self.pay * (done and action == self.cue), done, False, {}


class Aim(Recall):
    """The best action is half the cue. The bounds are wide, because clipped actions give no gradient."""

    action_space = spaces.Box(-100, 100, (1,))

    def step(self, action):
        return np.zeros(2, np.float32), -abs(float(action[0]) - (self.cue - 0.5)), True, False, {}


class Steady(gym.Env):
    """Pays 1 a step for ever, but is cut off every second step."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), 1.0, False, self.steps == 2, {}


def make_noise_env(observation_space, action_space, n_envs=2):
    return make_vec_env(lambda: Noise(observation_space, action_space), n_envs)


def same_weights(model, other):
    pairs = zip(model.policy.parameters(), other.policy.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)
