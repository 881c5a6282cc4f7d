"""`tune start --env`, with no study file."""

import pytest

from tests.support.commands import tune, tune_json

MINE = """
import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    def __init__(self, steps):
        self.observation_space, self.action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
        self.steps = steps

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.steps
        return self._look(), {}

    def _look(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.array([self.sign], np.float32)

    def step(self, action):
        self.left -= 1
        paid = float(action == (self.sign > 0))
        return self._look(), paid, False, not self.left, {}
"""


@pytest.mark.slow
def test_an_env_in_a_file_ends_with_a_confirmed_agent_and_a_plain_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    started = tune("start", "--env", "mine.py:Plant", "--set", "env.kwargs.steps=20", "--time", "80s")
    assert "discrete actions" in started.stderr and "A run takes about" in started.stderr
    assert "--model agent" in started.stdout and "tune record agent" in started.stdout
    status = tune_json("status", "--study", "Plant", "--json")
    assert status["confirmed"]["mean"] == 20
    tune("export", "--study", "Plant", "-o", "best.yaml", "--model", "agent")
    assert (
        "train_seconds" not in (exported := (tmp_path / "best.yaml").read_text()) and "auto" not in exported
    )
    assert "20" in tune("evaluate", "agent").stdout
    assert "finished" in tune("start", "--env", "mine.py:Plant", "--set", "env.kwargs.steps=20").stdout


def test_start_says_what_it_lacks():
    assert "--env Pendulum-v1" in tune("start", expect=2).stderr
    assert "such as 90s" in tune("start", "--env", "CartPole-v1", "--time", "3", expect=2).stderr
