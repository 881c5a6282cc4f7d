"""From a study's `params` to the arguments of the algorithm's constructor."""

from pathlib import Path

import pytest

from tests.support.studies import tiny
from tune.study.loading import load_study
from tune.trainers.sb3.model.arguments import constructor_arguments

OWN_CODE = """
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import FlattenExtractor

class Extractor(FlattenExtractor):
    def __init__(self, space, n_class=2, target_class="cat", heads: "int | None" = None, gain=0.5):
        super().__init__(space)

class Own(PPO):
    def __init__(self, *args, repeats=1, **kwargs):
        super().__init__(*args, **kwargs)
"""


def arguments_of(algo, params):
    Path("own.py").write_text(OWN_CODE)
    study = load_study({"algo": algo, "env": "CartPole-v1", "params": params})
    return constructor_arguments(study.space.fixed_config())


def extractor(**kwargs):
    return {"features_extractor_class": "own.py:Extractor", "features_extractor_kwargs": kwargs}


def test_an_argument_named_like_a_class_is_data_unless_it_is_an_import_path():
    made = arguments_of("ppo", {"policy_kwargs": extractor(n_class=3, target_class="dog")})["policy_kwargs"]
    assert made["features_extractor_kwargs"] == {"n_class": 3, "target_class": "dog"}
    assert made["features_extractor_class"].__name__ == "Extractor"


@pytest.mark.parametrize(
    ("algo", "params", "expected"),
    [
        ("ppo", {"n_steps": 2048.0, "vf_coef": 1.0}, "{'n_steps': 2048, 'vf_coef': 1.0}"),
        ("ppo2", {"n_steps": 16.0, "nminibatches": 4.0}, "'batch_size': 32,"),
        ("dqn", {"train_freq": 4.0}, "{'train_freq': 4}"),
        ("dqn", {"train_freq": [1.0, "episode"]}, "(1, 'episode')"),
        ("sac", {"policy_kwargs": {"net_arch": {"pi": [64.0], "qf": [8.0]}}}, "{'pi': [64], 'qf': [8]}"),
        ("sac", {"replay_buffer_kwargs": {"n_sampled_goal": 4.0}}, "'n_sampled_goal': 4}"),
        ("own.py:Own", {"repeats": 2.0, "n_steps": 8.0, "gamma": 1.0}, "2, 'n_steps': 8, 'gamma': 1.0}"),
        ("own.py:Own", {"policy_kwargs": {"net_arch": {"pi": [8.0], "vf": []}}}, "{'pi': [8], 'vf': []}"),
        ("ppo", {"policy_kwargs": extractor(n_class=3.0, heads=2.0, gain=1.0)}, "3, 'heads': 2, 'gain': 1.0"),
    ],
)
def test_a_whole_float_is_an_integer_wherever_one_is_meant(algo, params, expected):
    assert expected in repr(arguments_of(algo, params))


def test_whole_floats_train_from_choices_and_the_queue(search):
    params = {"n_steps": {"pow2": [8.0, 64.0]}, "batch_size": {"choice": [8.0, 16.0]}, "learning_rate": 0.01}
    queued = {"n_steps": 32.0, "batch_size": 16}
    study = tiny(env={"n_envs": 2.0}, params=params, enqueue=[queued], budget={"trials": 1.0})
    (trial,) = search(study | {"sampler": {"name": "tpe", "n_startup_trials": 2.0}}).trials()
    used = trial.config["params"]
    assert (trial.outcome, repr(used["n_steps"]), repr(used["batch_size"])) == ("completed", "32", "16")
