"""Studies on the envs in odd_envs.py, checked and trained through the shared fork server."""

import contextlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import tune
from tests.support.fork_server import SHARED_SERVER, sharing
from tune.core.findings import unsilenced
from tune.core.user_code import inside
from tune.runtime.lifecycle.check import bundle_of, check_study
from tune.study.loading import load_study
from tune.study.merging import merge_documents
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.evaluation import play_episodes

ODD_ENVS = Path(__file__).with_name("odd_envs.py")
LEARNS = {"n_steps": 32, "n_epochs": 4, "learning_rate": 0.01, "policy_kwargs": {"net_arch": [16]}}
OFF_POLICY = {"learning_starts": 16, "batch_size": 8, "buffer_size": 200, "train_freq": 8}


def quiz(name="Quiz", kwargs=None, **changes):
    """PPO learns a quiz within its budget. Sections are merged over it, but `params` replaces."""
    study = {
        "algo": "ppo",
        "env": {"id": f"{ODD_ENVS}:{name}", "kwargs": kwargs or {}, "n_envs": 4},
        "params": changes.pop("params", LEARNS),
        "budget": {"trials": 1, "timesteps": 1024},
        "evaluation": {"count": 2, "episodes": 3},
        "confirm": False,
    }
    return merge_documents(study, changes)


def mostly_slow(cases):
    """Every fourth case is in the quick suite."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]), marks=[pytest.mark.slow] * bool(index % 4)
        )
        for index, case in enumerate(cases)
    ]


def findings(study):
    """Each message by its code."""
    return {found["code"]: found["message"] for found in unsilenced(checked(study), [])}


def checked(study):
    file = load_study(study)
    return check_study(file, bundle_of(file), SHARED_SERVER).warnings


def stop(study):
    """The message with which the check refuses it."""
    with pytest.raises(tune.InputError, match="would give misleading scores") as refusal:
        findings(study)
    return str(refusal.value)


@contextlib.contextmanager
def opened(study):
    """Its envs, as a run has them. A searched value is at its last corner."""
    file = load_study(study)
    with inside(file.workdir), contextlib.closing(open_envs(file.space.probes()[-1])) as envs:
        yield envs


class Player:
    """It stands in for a model. By default it names the sign of each observation's first number."""

    device, policy = torch.device("cpu"), None

    def __init__(self, envs, choose=None):
        self.envs, self.action_space = envs, envs.test.action_space
        self.choose = choose or (lambda observations: (observations[:, 0] > 0).astype(int))

    def predict(self, observations, *_):
        return self.choose(observations), None

    def play(self):
        return play_episodes(self, self.envs.test, evaluation_episodes(self.envs.config.evaluation), True)


def played(study, choose=None):
    """The result of each test episode."""
    with opened(study) as envs:
        return Player(envs, choose).play()


def always(action):
    return lambda observations: np.full(len(observations), action)


def train(study, **options):
    """Without the picture of its curve, which takes as long as the run."""
    with (
        sharing("tune.api.training"),
        mock.patch("tune.results.curve_picture.learning_curve", return_value=b""),
    ):
        return tune.train(study, **options)


def evaluate(folder, **options):
    with sharing("tune.api.agents"):
        return tune.evaluate(folder, **options)


def config_in(folder):
    return load_study(Path(folder, "config.yaml")).space.fixed_config()


def played_by_act(folder, seed=1_000_000):
    agent = tune.load_agent(folder)
    env = agent.make_env()
    observation, total, done = env.reset(seed=seed)[0], 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        total, done = total + reward, terminated or truncated
    return total
