"""The tables that stand in for torch and SB3 agree with the installed libraries."""

import pytest
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from tune.core.user_code import load_reference
from tune.study.loading import load_study
from tune.trainers.sb3.catalogue import ALGORITHMS
from tune.trainers.sb3.config import build_config
from tune.trainers.sb3.model.arguments import (
    DEFAULT_NOISE_STD,
    algorithm_class,
    constructor_arguments,
    constructor_defaults,
)
from tune.trainers.sb3.zoo.class_names import SPELLINGS, zoo_spelling
from tune.trainers.sb3.zoo.library_defaults import library_defaults
from tune.trainers.sb3.zoo.vocabulary import ZOO_ALGORITHMS


def config_of(algo, **params):
    return build_config({"algo": algo, "env": {"id": "A-v0"}, "params": params})


@pytest.mark.parametrize("algo", ZOO_ALGORITHMS)
def test_defaults_are_the_libraries_and_cover_the_shipped_space(algo):
    algorithm = algorithm_class(config_of(algo))
    policy = constructor_defaults(next(iter(algorithm.policy_aliases.values())))
    real = constructor_defaults(algorithm) | {f"policy_kwargs.{key}": value for key, value in policy.items()}
    real |= {"lr_schedule": "constant", "noise_type": "none", "noise_std": DEFAULT_NOISE_STD}
    real["policy_kwargs.activation_fn"] = policy["activation_fn"].__name__.lower()
    table = library_defaults(algo)
    assert table == {name: real[name] for name in table}
    assert load_study(ALGORITHMS[algo].space).space.distributions.keys() <= table.keys()


def class_spelled(spelling):
    if "'" in spelling:
        return load_reference(spelling.split("'")[1], ())
    owner, _, name = spelling.rpartition(".")
    if not owner:
        return {"HerReplayBuffer": HerReplayBuffer, "RMSpropTFLike": RMSpropTFLike}[name]
    return getattr({"nn": torch.nn, "th.optim": torch.optim}[owner], name)


@pytest.mark.parametrize("argument", SPELLINGS)
def test_each_short_name_is_the_same_class_in_training_and_in_zoo(argument):
    aliases = {"activation_fn": ["swish", "leaky_relu", "nn.ReLU"], "replay_buffer_class": ["her"]}
    for name in [*SPELLINGS[argument], *aliases.get(argument, [])]:
        arguments = constructor_arguments(config_of("sac", replay_buffer_kwargs={argument: name}))
        assert arguments["replay_buffer_kwargs"][argument] is class_spelled(zoo_spelling(argument, name))
