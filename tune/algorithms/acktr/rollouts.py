"""Rollouts and `predict` for any actor-critic policy: compiled where the engine covers it, else in torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms.compiled import CompiledRollouts, why_policy_not_covered
from tune.algorithms.masks import TakesMasks
from tune.algorithms.overriding import replaced


class AnyPolicyRollouts(CompiledRollouts, TakesMasks):
    """`compiled_rollouts` is the wish, where False means never; `uses_compiled_rollouts` is the outcome."""

    compiled_rollouts: bool | None
    uses_compiled_rollouts: bool

    def _why_not_compiled(self) -> str | None:
        return why_policy_not_covered(
            self.policy_class, self.policy_kwargs, self.observation_space, self.action_space, self.device
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.seed is not None:
            self.generators.take_over_torch()
        self.uses_compiled_rollouts = self.compiled_rollouts is not False and not self._why_not_compiled()
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            self._setup_memory(self.policy.lstm_actor.num_layers, self.policy.lstm_actor.hidden_size)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and hasattr(self, "policy"):
            self.generators.take_over_torch()

    def _setup_memory(self, n_layers: int, hidden_size: int) -> None:
        shape = (n_layers, self.n_envs, hidden_size)
        zeros = tuple(torch.zeros(4, *shape, device=self.device))
        self._last_lstm_states = RNNStates(pi=zeros[:2], vf=zeros[2:])
        is_dict = isinstance(self.observation_space, spaces.Dict)
        self.rollout_buffer = (RecurrentDictRolloutBuffer if is_dict else RecurrentRolloutBuffer)(
            self.n_steps,
            self.observation_space,
            self.action_space,
            (self.n_steps, *shape),
            self.device,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
            n_envs=self.n_envs,
        )

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if self.uses_compiled_rollouts:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        # sb3-contrib has its recurrent collector only as a method of RecurrentPPO. It uses nothing of PPO's.
        owner: Any = (
            RecurrentPPO if isinstance(self.policy, RecurrentActorCriticPolicy) else OnPolicyAlgorithm
        )
        own_forward = self.generators.as_global_torch()(self.policy.forward)
        with (
            overflow_as_numerical_failure(),
            replaced(self.policy, "forward", own_forward),
            self._masking_rollout(env, rollout_buffer),
        ):
            return owner.collect_rollouts(self, env, callback, rollout_buffer, n_rollout_steps)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """The actions and, for a recurrent policy, the `state` to pass to the next call."""
        if self.uses_compiled_rollouts:
            return super().predict(observation, state, episode_start, deterministic, action_masks)
        with overflow_as_numerical_failure(), self.generators.as_global_torch():
            return self._predict_in_torch(action_masks, observation, state, episode_start, deterministic)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_last_lstm_states", "uses_compiled_rollouts"]


@contextmanager
def overflow_as_numerical_failure() -> Iterator[None]:
    """Finite weights can still give NaN logits or a deviation of 0, which torch reports as a ValueError."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("Expected parameter") and "to satisfy the constraint" in str(error):
            raise FloatingPointError("The policy's action distribution is not finite") from error
        raise
