"""Envs that print, start processes, burn time or die."""

import os
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Quiet(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        self.work()
        return np.zeros(1, np.float32), 1.0, self.age == 4, False, {}

    def work(self):
        pass


class Chatty(Quiet):
    def work(self):
        print("x" * 10_000, flush=True)
        os.write(2, b"from a library\r")


class Nagging(Quiet):
    def work(self):
        os.write(2, b"WARNING: this is deprecated\n\nWARNING: so is that\na step\n")


class Signalled(Quiet):
    def __init__(self, number):
        self.number = number

    def work(self):
        os.kill(os.getpid(), self.number)


class Simulated(Signalled):
    """Starts a program in a session of its own, adds its pid to the file `pids`, and never ends it."""

    def __init__(self, daemon=False, number=0, hang=False):
        super().__init__(number)
        self.hang = hang
        script = "sleep 600 & echo $! >> pids" if daemon else "echo $$ >> pids; exec sleep 600"
        self.simulator = subprocess.Popen(["sh", "-c", f"{{ {script}; }}"], start_new_session=True)
        while not (Path("pids").exists() and Path("pids").read_text()):
            time.sleep(0.005)

    def work(self):
        super().work()
        if self.hang:
            Path("hanging").touch()
            time.sleep(600)


class Busy(Quiet):
    def __init__(self, to_build=0.0, to_reset=0.0):
        self.to_reset = to_reset
        burn(to_build)

    def reset(self, *, seed=None, options=None):
        burn(self.to_reset)
        return super().reset()


def burn(cpu_seconds):
    until = time.process_time() + cpu_seconds
    while time.process_time() < until:
        pass
