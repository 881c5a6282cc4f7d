"""What Stable-Baselines3 and sb3-contrib use for the searched arguments that a Zoo entry leaves out.

Reading them from the classes would import torch. A test holds this table to the installed libraries.
"""

from typing import Any

_ON_POLICY = {"gamma": 0.99, "gae_lambda": 0.95, "policy_kwargs.activation_fn": "tanh"}
_ACTOR_CRITIC = _ON_POLICY | {"ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5}
_PPO = _ACTOR_CRITIC | {"learning_rate": 3e-4, "n_epochs": 10, "clip_range": 0.2}
_Q_LEARNING = {
    "gamma": 0.99,
    "batch_size": 32,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 10_000,
}
_CONTINUOUS = {"gamma": 0.99, "batch_size": 256, "train_freq": 1, "noise_type": "none", "noise_std": 0.1}
_SAC = _CONTINUOUS | {"learning_rate": 3e-4, "tau": 0.005}
_DDPG = _CONTINUOUS | {"learning_rate": 1e-3, "tau": 0.005}

_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "a2c": _ACTOR_CRITIC
    | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1.0, "normalize_advantage": False},
    "ppo": _PPO | {"n_steps": 2048, "batch_size": 64},
    "ppo_lstm": _PPO | {"n_steps": 128, "batch_size": 128, "policy_kwargs.lstm_hidden_size": 256},
    "trpo": _ON_POLICY
    | {"learning_rate": 1e-3, "n_steps": 2048, "batch_size": 128}
    | {"target_kl": 0.01, "cg_max_steps": 15, "n_critic_updates": 10},
    "ars": {"learning_rate": 0.02, "delta_std": 0.05, "n_delta": 8, "n_top": None, "zero_policy": True},
    "dqn": _Q_LEARNING | {"learning_rate": 1e-4, "exploration_fraction": 0.1, "exploration_final_eps": 0.05},
    "qrdqn": _Q_LEARNING
    | {"learning_rate": 5e-5, "exploration_fraction": 0.005, "exploration_final_eps": 0.01}
    | {"policy_kwargs.n_quantiles": 200},
    "sac": _SAC,
    "tqc": _SAC | {"top_quantiles_to_drop_per_net": 2, "policy_kwargs.n_quantiles": 25},
    "crossq": _CONTINUOUS | {"learning_rate": 1e-3, "policy_delay": 3},
    "ddpg": _DDPG,
    "td3": _DDPG | {"target_policy_noise": 0.2},
}


def library_defaults(algo: str) -> dict[str, Any]:
    """By Optuna's parameter names. With no net_arch, the policy chooses one that suits its observations."""
    return {"lr_schedule": "constant", "policy_kwargs.net_arch": None} | _BY_ALGORITHM.get(algo, {})
