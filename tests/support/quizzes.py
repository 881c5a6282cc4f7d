"""Studies on the envs in odd_envs.py, checked and trained through the shared fork server."""

from pathlib import Path
from unittest import mock

import pytest

import tune
from tests.support.fork_server import SHARED_SERVER, sharing
from tune.runtime.lifecycle.check import bundle_of, check_file
from tune.study.loading import load_study
from tune.study.merging import merge_documents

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
    file = load_study(study)
    return {found["code"]: found["message"] for found in check_file(file, bundle_of(file), SHARED_SERVER)}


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
