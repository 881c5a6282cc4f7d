"""Seeded random configurations that cover the engine's options, built on both engines."""

import copy
import random
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.algorithms.compiled.toy_envs import ACTION_SPACES, OBSERVATION_SPACES, MaskedToyEnv, ToyEnv
from tune.algorithms.compiled import CompiledA2C, CompiledMaskablePPO, CompiledPPO, CompiledRecurrentPPO
from tune.algorithms.compiled.layers import ACTIVATIONS
from tune.algorithms.masks import MaskedA2C, MaskedPPO, MaskedRecurrentPPO
from tune.algorithms.schedules import Schedule

STOCK = {"ppo": PPO, "ppo_lstm": RecurrentPPO, "a2c": A2C}
COMPILED = {"ppo": CompiledPPO, "ppo_lstm": CompiledRecurrentPPO, "a2c": CompiledA2C}
CRITICS = [{}, {"enable_critic_lstm": False}, {"enable_critic_lstm": False, "shared_lstm": True}]
OPTIMIZERS = [
    {},
    {"optimizer_class": torch.optim.Adam, "optimizer_kwargs": {"eps": 1e-5, "weight_decay": 0.01}},
    {"optimizer_class": torch.optim.AdamW, "optimizer_kwargs": {"eps": 1e-5, "betas": (0.8, 0.9)}},
    {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"eps": 1e-4, "weight_decay": 0.01}},
    {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 0.1, "alpha": 0.9}},
]
SEEDS = range(42)
MASKED_STOCK = {"ppo": MaskedPPO, "ppo_lstm": MaskedRecurrentPPO, "a2c": MaskedA2C, "ppo_mask": MaskablePPO}
MASKED_COMPILED = COMPILED | {"ppo_mask": CompiledMaskablePPO}
MASKED_SEEDS = [seed for seed in range(24) if seed % 7 < 3]  # those with discrete actions


def slow_after(count, seeds):
    """The first seeds meet every value of the main options, and are enough for the quick suite."""
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= count else ()) for seed in seeds]


@dataclass
class Case:
    algo: str
    observation_space: spaces.Space
    action_space: spaces.Space
    n_envs: int
    params: dict
    env_class: type = ToyEnv

    def env(self):
        return DummyVecEnv([partial(self.env_class, self.observation_space, self.action_space)] * self.n_envs)

    def build(self, classes):
        """A model that is ready to collect. Both engines get the same weights and the same env seeds."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            model = classes[self.algo](env=self.env(), device="cpu", **copy.deepcopy(self.params))
        with torch.no_grad():  # SB3 starts with zero biases and a near-uniform policy, which hide mistakes.
            for parameter in model.policy.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        model.set_logger(Logger(None, []))
        model._setup_learn(1000)
        return model


class Watch(BaseCallback):
    def __init__(self, look):
        super().__init__()
        self.look = look

    def _on_step(self):
        return self.look(self) is not False


def collect(model, callback=None):
    return model.collect_rollouts(
        model.env, model._init_callback(callback), model.rollout_buffer, model.n_steps
    )


def draw_case(algo, seed):
    """The main options go round in cycles, so that every value is met. The rest are drawn."""
    pick = random.Random(f"{algo} {seed}").choice

    def cycle(values):
        return list(values)[seed % len(values)]

    observation_space = cycle(OBSERVATION_SPACES.values())
    if algo == "ppo_lstm" and isinstance(observation_space, spaces.MultiDiscrete):
        # sb3-contrib cannot build an LSTM on these: it gives torch a numpy integer for the input size.
        observation_space = spaces.Box(-1, 1, (19,), np.float32)
    action_space, use_sde = cycle(
        [*((space, False) for space in ACTION_SPACES.values()), *[(ACTION_SPACES["box"], True)] * 2]
    )
    policy_kwargs = {
        "net_arch": pick([[], [7], [16, 24], [70], {"pi": [9, 8, 33], "vf": []}, {"pi": [], "vf": [32]}]),
        "activation_fn": cycle(ACTIVATIONS),
        "ortho_init": pick([True, False]),
        "log_std_init": pick([-1.0, 0.0]),
        **cycle(OPTIMIZERS),
    }
    if use_sde:
        flags = seed // 7 * 2 + seed % 7 - 5
        policy_kwargs |= {
            "full_std": not flags & 1,
            "use_expln": flags & 2 > 0,
            "squash_output": flags & 4 > 0,
        }
    kind = "MultiInput" if isinstance(observation_space, spaces.Dict) else "Mlp"
    params = {
        "policy": kind + ("LstmPolicy" if algo == "ppo_lstm" else "Policy"),
        "policy_kwargs": policy_kwargs,
        "seed": seed,
        "n_steps": pick([8, 12, 20]),
        "learning_rate": pick([1e-3, Schedule("linear", 2e-3)]),
        "gamma": pick([0.9, 0.99]),
        "gae_lambda": pick([0.8, 1.0]),
        "ent_coef": pick([0.0, 0.1]),
        "vf_coef": pick([0.5, 1.0]),
        "max_grad_norm": pick([0.1, 100.0]),
        "normalize_advantage": pick([True, False]),
        "use_sde": use_sde,
        "sde_sample_freq": pick([-1, 3]),
    }
    if algo != "a2c":
        params |= {
            "batch_size": pick([10, 17, 64]),
            "n_epochs": pick([1, 3]),
            "clip_range": pick([0.2, Schedule("linear", 0.01)]),
            "clip_range_vf": pick([None, Schedule("linear", 0.01)]),
            "target_kl": pick([None, None, 1e-4]),
        }
    if algo == "ppo_lstm":
        policy_kwargs |= {
            "lstm_hidden_size": pick([5, 16, 36]),
            "n_lstm_layers": pick([1, 2]),
            **pick(CRITICS),
        }
    if not policy_kwargs.get("shared_lstm"):
        policy_kwargs["share_features_extractor"] = pick([True, False])
    return Case(algo, observation_space, action_space, pick([1, 2, 3]), params)


def draw_masked_case(algo, seed):
    case = draw_case("ppo" if algo == "ppo_mask" else algo, seed)
    case.algo, case.env_class = algo, MaskedToyEnv
    if algo == "ppo_mask":
        del (
            case.params["use_sde"],
            case.params["sde_sample_freq"],
            case.params["policy_kwargs"]["log_std_init"],
        )
    else:
        case.params["masks"] = True
    return case


def arrays(buffer):
    found = {name: value for name, value in vars(buffer).items() if isinstance(value, np.ndarray)}
    return found | (buffer.observations if isinstance(buffer.observations, dict) else {})


def flat_weights(model):
    return model.policy.parameters_to_vector()


def assert_close(actual, expected, tolerance=2e-5, name=""):
    """Equal to float32 rounding, which grows with the largest number in the array."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    assert np.isfinite(expected).all(), name
    scale = max(1.0, float(np.abs(expected).max()))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)
