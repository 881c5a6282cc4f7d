"""Envs and other user code for the tests of trained agents."""

import os
import signal
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import psutil
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy


class Drift(gym.Env):
    """A point, far from the origin, that actions push about. Every action changes the reward."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, actions="box", length=12, as_dict=False, noisy=False, render_mode=None, frames="rgb"):
        position = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space = (
            gym.spaces.Dict(position=position, parity=gym.spaces.Discrete(2)) if as_dict else position
        )
        self.action_space = {
            "box": gym.spaces.Box(np.float32([-0.01, -9]), np.float32([0.01, 7])),
            "discrete": gym.spaces.Discrete(4),
            "multi": gym.spaces.MultiDiscrete([3, 4]),
            "binary": gym.spaces.MultiBinary(2),
        }[actions]
        self.length, self.as_dict, self.noisy = length, as_dict, noisy
        self.render_mode, self.frames = render_mode, frames
        self.position = np.zeros(2)  # one array for every step, as many envs have

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:] = 1000 + self.np_random.normal(size=2)
        self.age, self.bonus = 0, (options or {}).get("bonus", 0)
        if self.noisy:
            print("chatter from Python")
            os.write(1, b"chatter from a library\n")
        return self.observe(), {}

    def observe(self):
        return {"position": self.position, "parity": self.age % 2} if self.as_dict else self.position

    def step(self, action):
        self.age += 1
        self.position += self.np_random.normal(size=2) + 0.1 * np.asarray(action)
        reward = self.bonus - float(np.abs(self.position - 1000).sum())
        return self.observe(), reward, self.age == self.length, False, {"age": self.age}

    def action_masks(self):
        choices = int(np.sum(getattr(self.action_space, "nvec", 4)))
        return (np.arange(choices) + self.age) % 2 == 0

    def render(self):
        """Odd sides, and a grey that tells the step."""
        frame = np.full((45, 601 if self.frames == "wide" else 61, 3), 20 * self.age % 256, np.uint8)
        return {"none": None, "float": frame / 255}.get(self.frames, frame)


class SignalAt(BaseCallback):
    """At the first step past `steps`, signals the command that trains, unless the file `once` exists."""

    def __init__(self, steps, once, name="SIGINT", target="parent"):
        super().__init__()
        self.steps, self.once, self.signal, self.target = steps, Path(once), signal.Signals[name], target

    def _on_step(self):
        if self.num_timesteps > self.steps and not self.once.exists():
            self.once.touch()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            command = psutil.Process().parents()[2].pid  # above the supervisor and the fork server
            if self.target == "group":  # as a terminal does on Ctrl-C
                os.killpg(command, self.signal)
            else:
                os.kill(command if self.target == "parent" else os.getpid(), self.signal)
            signal.sigwait([signal.SIGTERM])  # so that the stop falls on a known step
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            signal.raise_signal(signal.SIGTERM)
        return True


class StopAt(BaseCallback):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def _on_step(self):
        return self.num_timesteps < self.steps


class StateAtStart(BaseCallback):
    """Saves what the model holds whenever training starts or resumes."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def _on_training_start(self):
        model = self.model
        state = {
            "parameters": model.get_parameters(),
            "buffer_size": model.replay_buffer.size() if hasattr(model, "replay_buffer") else None,
            "statistics_count": model.get_vec_normalize_env().obs_rms.count,
            "rate": model.lr_schedule(1 - model.num_timesteps / model._total_timesteps),
        }
        torch.save(state, self.folder / f"state-{model.num_timesteps}.pt")

    def _on_step(self):
        return True


class OwnPredict(ActorCriticPolicy):
    """Acts by numpy code that no trace of the network can see."""

    def predict(self, *args, **kwargs):
        actions, state = super().predict(*args, **kwargs)
        return (actions + 1) % self.action_space.n, state


class Choosy(gym.Env):
    """One choice of each of its two dimensions is forbidden, or none. Taking it is an error."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, actions="multi_discrete"):
        binary = actions == "multi_binary"
        self.action_space = gym.spaces.MultiBinary(2) if binary else gym.spaces.MultiDiscrete([3, 3])
        self.choices = np.arange(2 if binary else 3)

    def _next(self):
        self.forbidden = self.np_random.integers(len(self.choices) + 1, size=2)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def action_masks(self):
        return (self.choices != self.forbidden[:, None]).ravel()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next(), {}

    def step(self, action):
        if (action == self.forbidden).any():
            raise ValueError("a forbidden action")
        self.steps += 1
        return self._next(), float(np.sum(action)), self.steps == 10, False, {}
