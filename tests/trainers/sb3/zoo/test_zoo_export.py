"""The real RL Zoo trains from an export, with the command in its comment, and builds the same model."""

import functools
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC

from tests.support.commands import tune
from tests.trainers.sb3.zoo import in_zoo
from tests.trainers.sb3.zoo.zoo_files import commented_command, entries_of, zoo_file
from tune import InputError
from tune.study.space import read_config
from tune.study.yaml_io import read_yaml
from tune.trainers.sb3.model.arguments import constructor_defaults
from tune.trainers.sb3.zoo import entries
from tune.trainers.sb3.zoo.from_zoo import import_entry
from tune.trainers.sb3.zoo.to_zoo import zoo_yaml
from tune.trainers.sb3.zoo.vocabulary import ZOO_ALGORITHMS

BRIEF = {
    "budget": {"trials": 1, "timesteps": 64},
    "evaluation": {"count": 1, "episodes": 1},
    "confirm": False,
}
STUDIES = {
    "ppo": {
        "env": {
            "id": "Pendulum-v1",
            "n_envs": 2,
            "kwargs": {"g": 5.0},
            "max_episode_steps": 20,
            "normalize": {"reward": False, "clip_obs": 4},
            "frame_stack": 2,
            "wrappers": [{"gymnasium.wrappers:ClipReward": {"min_reward": -1, "max_reward": 0}}],
        },
        "test_env": {"max_episode_steps": 7},
        "params": {
            "n_steps": 16,
            "batch_size": 16,
            "n_epochs": 2,
            "gamma": {"near_one": [0.9, 0.98]},
            "learning_rate": 1e-05,
            "ent_coef": 1e-07,
            "clip_range_schedule": "linear",
            "use_sde": True,
            "policy_kwargs": {"activation_fn": "leaky_relu", "net_arch": {"pi": [8], "vf": [4, 4]}},
        },
    },
    "ppo_lstm": {
        "env": {"id": "CartPoleNoVel-v1", "n_envs": 2, "normalize": True},
        "params": {
            "n_steps": 16,
            "n_epochs": 1,
            "gamma": 0.9,
            "learning_rate": {"log_uniform": [1e-5, 9e-5]},
            "lr_schedule": "linear",
            "policy_kwargs": {"lstm_hidden_size": 8, "enable_critic_lstm": False, "activation_fn": "relu"},
        },
    },
    "sac": {
        "env": {"id": "Pendulum-v1", "max_episode_steps": 16},
        "params": {
            "learning_starts": 20,
            "batch_size": 8,
            "buffer_size": 500,
            "train_freq": [1, "episode"],
            "ent_coef": "auto_0.1",
            "noise_type": "ornstein-uhlenbeck",
            "noise_std": 0.3,
            "replay_buffer_class": "ReplayBuffer",
            "policy_kwargs": {
                "net_arch": [8],
                "optimizer_class": "AdamW",
                "optimizer_kwargs": {"eps": 1e-05},
            },
        },
    },
}
CLASSES = {"ppo": PPO, "ppo_lstm": RecurrentPPO, "sac": SAC}
OWN_CODE = """
import gymnasium as gym

gym.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3)

class Marked(gym.Wrapper):
    def __init__(self, env, text):
        super().__init__(env)
        print("Marked with", repr(text))
"""


@pytest.fixture(scope="module")
def zoo():
    """One process for rl_zoo3, so that these tests pay for one import."""
    zoo_file("ppo")  # skips without rl_zoo3
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


def settings_of(algorithm, model_file, statistics_file):
    model = algorithm.load(model_file, device="cpu")
    names = constructor_defaults(algorithm).keys() - {"env", "verbose", "tensorboard_log"}
    settings = {name: getattr(model, name) for name in names if hasattr(model, name)}
    for name in ("learning_rate", "clip_range"):
        if value := settings.get(name):
            settings[name] = [value(left) if callable(value) else value for left in (1, 0.5, 0)]
    settings |= {name: repr(settings[name]) for name in ("policy", "action_noise") if name in settings}
    settings |= {name: getattr(model, name) for name in ("observation_space", "n_envs", "num_timesteps")}
    if statistics_file.exists():
        normalizer = pickle.loads(statistics_file.read_bytes())
        kept = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")
        settings["normalize"] = {name: getattr(normalizer, name) for name in kept}
    return settings


@pytest.mark.slow
def test_zoo_builds_the_same_models(search, sqlite_url, zoo):
    for algo, study in STUDIES.items():
        search({"algo": algo} | study | BRIEF, algo)
        tune(
            "export",
            "--study",
            algo,
            "--format",
            "zoo",
            "-o",
            f"{algo}.yml",
            "--model",
            algo,
            "--storage",
            sqlite_url,
        )
        zoo.submit(in_zoo.train, commented_command(Path(f"{algo}.yml").read_text()), Path.cwd()).result()
        env_id = study["env"]["id"]
        folder = Path("logs", algo, f"{env_id}_1")
        theirs = settings_of(CLASSES[algo], folder / f"{env_id}.zip", folder / env_id / "vecnormalize.pkl")
        ours = settings_of(CLASSES[algo], Path(algo, "model.zip"), Path(algo, "vecnormalize.pkl"))
        assert theirs == ours
        assert {"policy", "policy_kwargs", "gamma", "batch_size", "ent_coef", "seed"} <= ours.keys()
        assert ("normalize" in ours) == ("normalize" in study["env"])
    assert np.load("logs/ppo/Pendulum-v1_1/evaluations.npz")["ep_lengths"].tolist() == [[7]]


@pytest.mark.slow
def test_the_command_runs_in_a_shell_with_the_studys_own_code(search, sqlite_url):
    zoo_file("ppo")
    Path("my code").mkdir()
    Path("my code/short.py").write_text(OWN_CODE)
    text = "it's $(odd)"
    env = {
        "id": "my code/short.py:Short-v0",
        "n_envs": 1,
        "wrappers": [{"my code/short.py:Marked": {"text": text}}],
    }
    search({"algo": "a2c", "env": env, "params": {}} | BRIEF)
    Path("my code/short.py").unlink()
    exported = tune("export", "--study", "study", "--format", "zoo", "--storage", sqlite_url).stdout
    assert "Save this as a2c.yml" in exported
    assert "tune train" not in exported
    Path("a2c.yml").write_text(exported)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        commented_command(exported), shell=True, env=os.environ | path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f"Marked with {text!r}" in done.stdout
    assert "Episode length: 3.00" in done.stdout


def test_a_refusal_writes_nothing(search, sqlite_url):
    search({"algo": "a2c", "env": "CartPole-v1", "params": {"lr_schedule": "middle_drop"}} | BRIEF)
    options = ["--format", "zoo", "-o", "best.yml", "--model", "agent", "--storage", sqlite_url]
    assert "not middle_drop" in tune("export", "--study", "study", *options, expect=2).stderr
    assert not Path("best.yml").exists() and not Path("agent").exists()


@pytest.mark.slow
def test_zoo_reads_each_of_its_entries_the_same_after_an_import_and_an_export(monkeypatch, zoo):
    monkeypatch.setattr(entries, "read_yaml", functools.cache(read_yaml))
    pairs = []
    for algo in ZOO_ALGORITHMS:
        for env_id, entry in entries_of(algo).items():
            config = read_config(import_entry(zoo_file(algo), env_id, algo).document)
            if algo == "ars":
                entry["n_envs"] = 1
            if algo == "ppo_lstm" and entry["policy"] == "MlpPolicy":
                entry["policy"] = "MlpLstmPolicy"
            pairs += [entry, yaml.safe_load(zoo_yaml(config, [], None))[env_id]]
    understood = list(zoo.map(in_zoo.understand, pairs, chunksize=100))
    assert len(understood) == len(pairs) > 500
    assert understood[1::2] == understood[::2]


@pytest.mark.slow
def test_the_command_for_a_shipped_env_that_zoo_lacks_runs():
    params = {"replay_buffer_class": "HerReplayBuffer", "policy": "MultiInputPolicy", "learning_starts": 40}
    config = read_config(
        {"algo": "sac", "env": {"id": "ReachGoal-v0"}, "params": params, "budget": {"timesteps": 50}}
    )
    text = zoo_yaml(config, [], Path("her.yml"))
    Path("her.yml").write_text(text)
    command = commented_command(text).replace("python", sys.executable, 1)
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Path("logs/sac/ReachGoal-v0_1/ReachGoal-v0.zip").is_file()


def test_a_config_that_needs_a_repair_is_not_exported_as_if_it_did_not():
    env = {"id": "Blackjack-v1", "repairs": ["observations are flattened"]}
    with pytest.raises(InputError, match="here observations are flattened"):
        zoo_yaml(read_config({"algo": "ppo", "env": env, "params": {}}), [], None)
