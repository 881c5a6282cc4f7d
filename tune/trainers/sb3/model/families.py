"""What differs between on-policy algorithms, off-policy ones and ARS: one adapter for each family."""

import math
from typing import Any

import torch
from sb3_contrib import ARS
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.model.arguments import algorithm_class, constructor_arguments

Params = dict[str, Any]


class Family:
    """What holds for any BaseAlgorithm. `values` is always the config's params over the class's defaults."""

    has_replay_buffer = False
    # Then it takes them from VecNormalize, so no wrapper above that may change them.
    stores_raw_observations = False
    squashes_actions = False  # Then SB3 itself rescales them to their bounds.

    def usable_params(self, values: Params, config: SB3Config, time_limit: int | None) -> Params:
        """Replacements for drawn values that may not fit the budget or each other."""
        return {}

    def dry_run_params(self, values: Params, steps: int) -> Params:
        """Values that bring an update within `steps` steps."""
        return {"n_steps": steps, "n_epochs": 1}

    def steps_to_learn(self, model: Any, timesteps: int) -> int:
        """What `learn` must be given for the model to end at `timesteps`."""
        return timesteps - model.num_timesteps

    def update_mark(self, model: Any) -> int:
        """A number that, read between rollouts, grows with each update."""
        return model.num_timesteps  # users' classes need not keep `_n_updates`

    def has_updated(self, model: Any, finished_a_rollout: bool) -> bool:
        return self.update_mark(model) > 0

    def drop_unfinished_rollout(self, model: Any, last_mark: int) -> None:
        """Before a pause. Nothing has learnt from those steps, so they use none of the budget."""
        model.num_timesteps = last_mark

    def acting_only(self) -> Params:
        """Attributes to replace in a model that is loaded without envs."""
        return {}

    def after_loading_weights(self, model: Any) -> None:
        """Bring whatever mirrors the policy's weights up to date."""


class OnPolicy(Family):
    def usable_params(self, values: Params, config: SB3Config, time_limit: int | None) -> Params:
        if "n_steps" not in values:
            return {}
        n_envs = config.env.n_envs
        # Advantages are standardised within a minibatch, and one sample has no spread.
        fewest_samples = 2 if "batch_size" in values or values.get("normalize_advantage", True) else 1
        n_steps = min(values["n_steps"], math.ceil(config.budget.timesteps / n_envs))
        n_steps = max(n_steps, math.ceil(fewest_samples / n_envs))
        rollout = n_steps * n_envs
        batch_size = max(min(values.get("batch_size") or rollout, rollout), 2)
        while rollout % batch_size == 1 and batch_size < rollout:
            batch_size += 1
        return {"n_steps": n_steps, "batch_size": batch_size}

    def has_updated(self, model: Any, finished_a_rollout: bool) -> bool:
        return finished_a_rollout  # a callback may have stopped the first one, after any number of steps


class OffPolicy(Family):
    has_replay_buffer = True
    stores_raw_observations = True
    squashes_actions = True

    def usable_params(self, values: Params, config: SB3Config, time_limit: int | None) -> Params:
        timesteps, n_envs = config.budget.timesteps, config.env.n_envs
        changes = {}
        learning_starts = values.get("learning_starts", 0)
        if learning_starts >= timesteps:
            learning_starts = timesteps // 2
        if time_limit and constructor_arguments(config).get("replay_buffer_class") is HerReplayBuffer:
            learning_starts = max(learning_starts, time_limit * n_envs)  # it samples finished episodes only
        if isinstance(values.get("train_freq"), int):
            changes["train_freq"] = min(values["train_freq"], math.ceil(timesteps / n_envs))
        return changes | {"learning_starts": learning_starts}

    def dry_run_params(self, values: Params, steps: int) -> Params:
        short = {"gradient_steps": 1, "train_freq": steps // 2, "buffer_size": 1000}
        # HER cannot sample before an episode has ended.
        return short if values.get("replay_buffer_class") else short | {"learning_starts": 2}

    def update_mark(self, model: Any) -> int:
        return model._n_updates

    def drop_unfinished_rollout(self, model: Any, last_mark: int) -> None:
        """Every step is in the replay buffer."""

    def acting_only(self) -> Params:
        # It needs no replay buffer, and HER's cannot be built without an env.
        return {"replay_buffer_class": None, "replay_buffer_kwargs": {}, "buffer_size": 1, "n_steps": 1}


class RandomSearch(Family):
    """ARS."""

    def usable_params(self, values: Params, config: SB3Config, time_limit: int | None) -> Params:
        if values.get("n_top") and "n_delta" in values:
            return {"n_top": min(values["n_top"], values["n_delta"])}
        return {}

    def steps_to_learn(self, model: Any, timesteps: int) -> int:
        return timesteps  # it takes its schedules' progress from this number, even when it resumes

    def after_loading_weights(self, model: Any) -> None:
        # It trains a flat copy of its weights, which loading the policy leaves at zero.
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()


_FAMILIES: dict[type, Family] = {
    OnPolicyAlgorithm: OnPolicy(),
    OffPolicyAlgorithm: OffPolicy(),
    ARS: RandomSearch(),
    BaseAlgorithm: Family(),
}


def family_of(config: SB3Config) -> Family:
    return next(_FAMILIES[base] for base in algorithm_class(config).__mro__ if base in _FAMILIES)
