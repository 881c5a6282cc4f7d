"""A full rollout buffer as one batch of tensors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import RolloutBuffer
from torch import Tensor


class Batch(NamedTuple):
    """n_envs * n_steps samples, one env after another and in time order, as a recurrent policy needs."""

    policy_inputs: tuple[Any, ...]  # The arguments of the policy's `evaluate_actions`.
    advantages: Tensor
    returns: Tensor
    masks: Tensor | None


def whole_rollout(buffer: RolloutBuffer) -> Batch:
    """Unlike `buffer.get`, it neither shuffles nor pads: padding would count in the K-FAC factors."""

    def samples(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array.swapaxes(0, 1).reshape(-1, *array.shape[2:]), device=buffer.device)

    def first_state(*series: np.ndarray) -> tuple[Tensor, ...]:
        return tuple(torch.as_tensor(states[0], device=buffer.device) for states in series)

    stored: Any = buffer.observations
    observations = (
        {key: samples(stored[key]) for key in stored} if isinstance(stored, dict) else samples(stored)
    )
    actions = samples(buffer.actions)
    actions = (
        actions.long().flatten() if isinstance(buffer.action_space, spaces.Discrete) else actions.float()
    )
    inputs: tuple[Any, ...] = (observations, actions)
    if isinstance(buffer, RecurrentRolloutBuffer | RecurrentDictRolloutBuffer):
        states = RNNStates(
            first_state(buffer.hidden_states_pi, buffer.cell_states_pi),
            first_state(buffer.hidden_states_vf, buffer.cell_states_vf),
        )
        inputs += (states, samples(buffer.episode_starts))
    masks = samples(buffer.action_masks) if hasattr(buffer, "action_masks") else None
    return Batch(inputs, samples(buffer.advantages), samples(buffer.returns), masks)
