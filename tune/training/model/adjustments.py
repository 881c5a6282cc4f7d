"""Change drawn values that cannot be used as they are."""

import math
from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from tune.config.schema import Config
from tune.training.model.arguments import algorithm_class, constructor_arguments, values_in_use


def adjust_params(config: Config, time_limit: int | None) -> tuple[dict[str, Any], list[str]]:
    """The params to use, and a line about each change."""
    algorithm, values = algorithm_class(config), values_in_use(config)
    changes: dict[str, Any] = {}
    if issubclass(algorithm, OnPolicyAlgorithm) and "n_steps" in values:
        changes = _fit_rollout(values, config.env.n_envs, config.budget.timesteps)
    elif issubclass(algorithm, OffPolicyAlgorithm):
        hindsight = constructor_arguments(config).get("replay_buffer_class") is HerReplayBuffer
        changes = _fit_replay(values, config, time_limit if hindsight else None)
    elif values.get("n_top") and "n_delta" in values:
        changes = {"n_top": min(values["n_top"], values["n_delta"])}
    changes = {name: value for name, value in changes.items() if name in values and value != values[name]}
    return config.params | changes, [f"{name} {values[name]} -> {value}" for name, value in changes.items()]


def _fit_rollout(values: dict[str, Any], n_envs: int, timesteps: int) -> dict[str, Any]:
    # Advantages are standardised within a minibatch, and one sample has no spread.
    fewest_samples = 2 if "batch_size" in values or values.get("normalize_advantage", True) else 1
    n_steps = max(min(values["n_steps"], math.ceil(timesteps / n_envs)), math.ceil(fewest_samples / n_envs))
    rollout = n_steps * n_envs
    batch_size = max(min(values.get("batch_size") or rollout, rollout), 2)
    while rollout % batch_size == 1 and batch_size < rollout:
        batch_size += 1
    return {"n_steps": n_steps, "batch_size": batch_size}


def _fit_replay(values: dict[str, Any], config: Config, hindsight_episode: int | None) -> dict[str, Any]:
    timesteps, n_envs = config.budget.timesteps, config.env.n_envs
    changes = {}
    learning_starts = values.get("learning_starts", 0)
    if learning_starts >= timesteps:
        learning_starts = timesteps // 2
    if hindsight_episode:  # HER can sample only from finished episodes
        learning_starts = max(learning_starts, hindsight_episode * n_envs)
    if isinstance(values.get("train_freq"), int):
        changes["train_freq"] = min(values["train_freq"], math.ceil(timesteps / n_envs))
    return changes | {"learning_starts": learning_starts}
