"""Tiny envs with a known answer or a chosen fault. Studies name them as envs.py:Class."""

import ctypes
import json
import os
import time
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper


def append(log, **record):
    if log:
        with Path(log).open("a") as file:
            file.write(json.dumps(record) + "\n")


def read_log(log, event=None):
    records = map(json.loads, Path(log).read_text().splitlines()) if Path(log).exists() else []
    return [record for record in records if event in (None, record["event"])]


def is_an_experiment():
    """A fault is meant for a run, and the check plays long enough to meet it first."""
    parts = ("sb3/references.py", "sb3/probes/", "sb3/pace.py")
    return any(part in frame.filename for frame in traceback.extract_stack() for part in parts)


class Toy(gym.Env):
    """Pays `pay` per step plus noise, whatever the agent does, and can fail at step `fault_at`."""

    def __init__(
        self,
        pay=1.0,
        noise=0.0,
        length=5,
        width=2,
        fault=None,
        fault_at=50,
        pause=0.0,
        hold_mb=0,
        log=None,
        **labels,
    ):
        self.observation_space = gym.spaces.Box(-1, 1, (width,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.pay, self.noise, self.length, self.pause = pay, noise, length, pause
        self.fault, self.fault_at = fault, fault_at
        self.held = np.ones(hold_mb << 20, np.uint8)
        self.log, self.labels = log, labels
        labels.get("levels", []).append(0)
        self.steps = 0
        self.level = 0
        append(log, event="open", pid=os.getpid(), threads=torch.get_num_threads(), width=width, **labels)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        self.bonus = (options or {}).pop("bonus", 0)  # envs do change what they are given
        if seed is not None or self.labels.get("split"):
            append(self.log, event="reset", seed=seed, options=options, **self.labels)
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32), {}

    def step(self, action):
        self.age += 1
        self.steps += 1
        if self.pause:
            time.sleep(self.pause)
        observation = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        if self.steps == self.fault_at and not is_an_experiment():
            self.fail(observation)
        # Each action has its own draw, so that some agents are lucky on the fixed test episodes.
        reward = self.pay + self.bonus + self.noise * self.np_random.normal(size=2)[action]
        return observation, reward, self.age == self.length, False, {"age": self.age, "risk": 2 * self.pay}

    def fail(self, observation):
        if self.fault == "nan":
            observation[0] = np.nan
        elif self.fault == "exception":
            raise RuntimeError("=the [bold]market\x1b[31m closed")
        elif self.fault == "segfault":
            ctypes.string_at(0)
        elif self.fault == "hang":
            time.sleep(600)
        elif self.fault == "leak":
            self.held = np.ones(400 << 20, np.uint8)
            time.sleep(600)

    def sharpe_ratio(self):
        return self.pay / 4

    def set_difficulty(self, level):
        append(self.log, event="stage", level=level, attribute=self.level, steps=self.steps)

    def close(self):
        append(self.log, event="close", pid=os.getpid())


class Gated(Toy):
    """Stands still at step `fault_at` of training until the file `gate` exists, so a test can act in mid-trial."""

    def __init__(self, gate, **kwargs):
        super().__init__(**kwargs)
        self.gate = Path(gate)

    def fail(self, observation):
        append(self.log, event="waiting", pid=os.getpid())
        while not self.gate.exists():
            time.sleep(0.02)


class FailsOnce(Toy):
    def __init__(self, marker, **kwargs):
        super().__init__(**kwargs)
        self.marker = Path(marker)

    def fail(self, observation):
        if not self.marker.exists():
            self.marker.touch()
            raise RuntimeError("this once")


class Escalating(Toy):
    """An instance's n-th episode pays n a step, at a risk of n."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.pay = self.episodes = self.episodes + 1
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"risk": self.episodes}


class Averages(Toy):
    def __init__(self, short, long):
        if short >= long:
            raise ValueError("short must be below long")
        super().__init__()


def cosine(progress):
    return (1 + np.cos(np.pi * progress)) / 2


class Pixels(gym.Env):
    """Pays for naming which half of the picture is lit. With `as_dict`, a vector comes with the picture."""

    def __init__(self, as_dict=False):
        picture = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        vector = gym.spaces.Box(0, 1, (1,), np.float32)
        self.observation_space = gym.spaces.Dict(picture=picture, age=vector) if as_dict else picture
        self.action_space = gym.spaces.Discrete(2)
        self.as_dict = as_dict

    def observe(self):
        self.side = self.np_random.integers(2)
        picture = np.zeros((36, 36, 1), np.uint8)
        picture[:, 18 * self.side : 18 * self.side + 18] = 255
        return {"picture": picture, "age": np.array([self.age / 4], np.float32)} if self.as_dict else picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        reward = float(action == self.side)
        return self.observe(), reward, self.age == 4, False, {}


class OnlyText(gym.Env):
    observation_space = gym.spaces.Text(5)
    action_space = gym.spaces.Discrete(2)


class FailsToClose(Toy):
    def close(self):
        if self.steps > 100:
            ctypes.string_at(0)


class ScaleReward(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class NoteVecWrapper(VecEnvWrapper):
    def __init__(self, venv, log, size):
        super().__init__(venv)
        append(log, event="vec_wrapper", size=size)

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


class Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, size):
        super().__init__(observation_space, size)
        self.layer = torch.nn.Linear(observation_space.shape[0], size)

    def forward(self, observations):
        return self.layer(observations)


class Spy(BaseCallback):
    """Logs what the model really uses, after every update."""

    def __init__(self, log, tag=None):
        super().__init__()
        self.log, self.tag = log, tag

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        model, normalizer = self.model, self.model.get_vec_normalize_env()
        append(
            self.log,
            event="rollout",
            tag=self.tag,
            gamma=model.gamma,
            scaling_gamma=normalizer and normalizer.gamma,
            rate=model.lr_schedule(1 - model.num_timesteps / model._total_timesteps),
            weight=float(next(model.policy.parameters()).detach().sum()),
        )
