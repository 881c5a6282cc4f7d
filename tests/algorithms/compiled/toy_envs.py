"""An env for any pair of spaces, with short episodes that end in both ways."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces

OBSERVATION_SPACES = {
    "vector": spaces.Box(-2, 2, (5,), np.float32),
    "matrix64": spaces.Box(-2, 2, (3, 4), np.float64),
    "discrete": spaces.Discrete(6),
    "multi_discrete": spaces.MultiDiscrete([3, 4]),
    "multi_binary": spaces.MultiBinary(3),
    "dict": spaces.Dict(
        [("z", spaces.Box(-1, 1, (3,), np.float32)), ("a", spaces.Discrete(4)), ("m", spaces.MultiBinary(2))]
    ),
}
ACTION_SPACES = {
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([2, 4, 3]),
    "multi_binary": spaces.MultiBinary(3),
    "box": spaces.Box(np.float32([-1, -0.5]), np.float32([2, 0.5])),
    "matrix64": spaces.Box(-1, 1, (2, 2), np.float64),
}


class ToyEnv(gym.Env):
    """Random observations, and a reward that depends on the action. It keeps the actions it was given."""

    def __init__(self, observation_space=OBSERVATION_SPACES["vector"], action_space=ACTION_SPACES["box"]):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)
        self.actions = []
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        self.steps += 1
        reward = self.np_random.normal() + 0.3 * float(np.sum(action))
        terminated = bool(self.np_random.random() < 0.1)
        return self.observation_space.sample(), reward, terminated, self.steps >= 7, {"steps": self.steps}


class MaskedToyEnv(ToyEnv):
    """Allows a random half of the choices at each step, at least one in each dimension, and checks the action."""

    def _draw_masks(self):
        space = self.action_space
        sizes = (
            [2] * space.n if isinstance(space, spaces.MultiBinary) else np.ravel(getattr(space, "nvec", None))
        )
        sizes = [space.n] if isinstance(space, spaces.Discrete) else sizes
        draws = [self.np_random.random(size) for size in sizes]
        self.allowed = [draw >= min(0.5, draw.max()) for draw in draws]

    def action_masks(self):
        return np.concatenate(self.allowed)

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self._draw_masks()
        return first

    def step(self, action):
        assert all(flags[int(choice)] for flags, choice in zip(self.allowed, np.ravel(action), strict=True))
        self._draw_masks()
        return super().step(action)
