"""Seeded random configurations of the off-policy algorithms, built on both engines."""

import copy
import random
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tests.algorithms.compiled.cases import OPTIMIZERS
from tests.algorithms.compiled.toy_envs import ACTION_SPACES, OBSERVATION_SPACES, ToyEnv
from tune.algorithms import compiled
from tune.algorithms.compiled.layers import ACTIVATIONS
from tune.algorithms.schedules import Schedule

STOCK = {"sac": SAC, "tqc": TQC, "td3": TD3, "ddpg": DDPG, "dqn": DQN, "qrdqn": QRDQN}
COMPILED = {name: getattr(compiled, f"Compiled{stock.__name__}") for name, stock in STOCK.items()}
SEEDS = range(24)


class OffPolicyCase:
    """The main options go round in cycles, so that every value is met. The rest are drawn."""

    def __init__(self, algo, seed):
        pick = random.Random(f"{algo} {seed}").choice

        def cycle(values):
            return list(values)[seed % len(values)]

        self.algo, self.n_envs = algo, pick([1, 2, 3])
        self.observation_space = cycle(OBSERVATION_SPACES.values())
        is_dict = isinstance(self.observation_space, spaces.Dict)
        self.normalize = pick([None, {"clip_reward": 1.0, "norm_obs_keys": ["z"] if is_dict else None}])
        if self.normalize and not isinstance(self.observation_space, spaces.Box | spaces.Dict):
            self.normalize["norm_obs"] = False
        if isinstance(self.observation_space, spaces.Discrete):
            self.normalize = None  # SB3 cannot store the end of such an episode
        self.action_space = ACTION_SPACES["discrete" if "dqn" in algo else pick(["box", "matrix64"])]
        # Adam's first steps follow the sign of a gradient that may be only rounding, unless eps is larger.
        optimizer = cycle(OPTIMIZERS) or {"optimizer_kwargs": {"eps": 1e-5}}
        architectures = [[], [7], [16, 24], [70, 20]]
        policy_kwargs = {"activation_fn": cycle([*ACTIVATIONS, *[torch.nn.ReLU] * 3]), **optimizer}
        self.params = params = {
            "policy": "MultiInputPolicy" if is_dict else "MlpPolicy",
            "policy_kwargs": policy_kwargs,
            "seed": seed,
            "buffer_size": pick([30, 1000]),
            "batch_size": pick([1, 10, 33]),
            "learning_rate": pick([1e-3, Schedule("linear", 2e-3)]),
            "gamma": pick([0.9, 0.99]),
            "tau": pick([0.05, 1.0]),
            "n_steps": 1 if is_dict else pick([1, 3]),
        }
        if "dqn" in algo:
            params |= {"max_grad_norm": pick([0.1, 100]), "target_update_interval": pick([1, 7])}
        else:
            architectures.append({"pi": [9, 8, 33], "qf": [32]})
            policy_kwargs |= {"n_critics": pick([1, 2, 3]), "share_features_extractor": pick([True, False])}
        policy_kwargs["net_arch"] = pick(architectures)
        if algo in ("sac", "tqc"):
            params |= {
                "ent_coef": pick(["auto", "auto_0.1", 0.2]),
                "target_entropy": pick(["auto", -0.5]),
                "target_update_interval": pick([1, 2]),
                "use_sde": seed % 4 > 1,
            }
            policy_kwargs |= {
                "use_expln": pick([True, False]),
                "clip_mean": pick([0.0, 0.1, 2.0]),
                "log_std_init": pick([-3, -1.5]),
            }
        if algo == "td3":
            params |= {"policy_delay": pick([1, 2]), "target_policy_noise": pick([0.2, 1.0])}
        if algo in ("tqc", "qrdqn"):
            policy_kwargs["n_quantiles"] = pick([3, 25])
        if algo == "tqc":
            params["top_quantiles_to_drop_per_net"] = pick([0, 2])

    def env(self):
        env = DummyVecEnv([partial(ToyEnv, self.observation_space, self.action_space)] * self.n_envs)
        return VecNormalize(env, **self.normalize) if self.normalize else env

    def build(self, classes, **changes):
        """Both engines get the same weights, with targets that differ from their sources."""
        model = classes[self.algo](env=self.env(), device="cpu", **copy.deepcopy(self.params) | changes)
        with torch.no_grad():
            for parameter in model.policy.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
        model.set_logger(Logger(None, []))
        return model


def stored_arrays(buffer):
    found = {}
    for name, value in vars(buffer).items():
        parts = value if isinstance(value, dict) else {"": value}
        found |= {(name, key): part for key, part in parts.items() if isinstance(part, np.ndarray)}
    return found
