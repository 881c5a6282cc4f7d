"""Small envs whose values are far from 1, or that need chance or masks. Each has a known best score."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback


class Dial(gym.Env):
    """Set a dial to `middle` plus or minus `swing`, as a cue says, 10 times. The best score is 10 * pay.

    The cue is shown as `offset` plus or minus `size`. An action outside the env's own space is an error.
    A second number beside it is the same, but for the last step of an episode, where it may be a `hole`.
    """

    def __init__(self, low=-1, high=1, middle=0, swing=0.7, actions="float32", **units):
        self.action_space = spaces.Box(float(low), float(high), (1,), np.dtype(actions).type)
        self.hole, self.nested = units.get("hole"), units.get("nested")
        shape = (1 if self.hole is None else 2,)
        self.box = spaces.Box(-np.inf, np.inf, shape, np.dtype(units.get("shown", "float32")).type)
        parts = {"cue": self.box, "step": spaces.Discrete(2)}
        self.observation_space = spaces.Dict(parts) if self.nested else self.box
        self.middle, self.swing = middle, swing
        self.offset, self.size, self.pay = units.get("offset", 0), units.get("size", 1), units.get("pay", 1)

    def _look(self):
        self.cue = self.np_random.choice((-1, 1))
        shown = np.full(self.box.shape, self.offset + self.size * self.cue, self.box.dtype)
        if self.hole is not None and self.steps == 9:
            shown[0] = float(self.hole)
        return {"cue": shown, "step": self.steps % 2} if self.nested else shown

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


class OtherBasket(gym.Env):
    """A Basket that offers its mask in another `place`, and may charge a `fine` for a forbidden item."""

    action_space = Basket.action_space

    def __init__(self, place, fine=None):
        self.basket, self.place, self.fine = Basket(), place, fine
        parts = {"time": Basket.observation_space, "action_mask": spaces.MultiBinary(5)}
        self.observation_space = spaces.Dict(parts) if place == "observation" else parts["time"]
        if place == "method":
            self.valid_action_mask = self.basket.action_masks

    def _shown(self, time):
        mask = {"action_mask": self.basket.left.astype(np.int8)}
        return {
            "time": time
        } | mask if self.place == "observation" else time, mask if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        return self._shown(self.basket.reset(seed=seed)[0])

    def step(self, action):
        is_fined = self.fine and not self.basket.left[action]
        time, reward, *ends, _ = self.basket.step(action)
        observation, info = self._shown(time)
        return observation, -self.fine if is_fined else reward, *ends, info


class LeansLate(BaseCallback):
    """Makes a policy lean a little to its first action, and after 256 steps to its last."""

    def _on_step(self):
        with torch.no_grad():
            self.model.policy.action_net.bias.zero_()[0 if self.num_timesteps <= 256 else -1] = 0.1
        return True


if "WideDial-v0" not in gym.registry:
    gym.register("WideDial-v0", Dial, kwargs={"low": 100, "high": 3000, "middle": 1500, "swing": 1000})
