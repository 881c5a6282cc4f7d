"""An agent's deterministic policy as one torch module, from raw observations to the env's actions."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import StackedObservations, VecNormalize
from torch import Tensor, nn

Named = dict[str, Tensor]
Key = str | None  # of a Dict observation


def parts_of(value: Any) -> dict[Key, Any]:
    """A space or an observation by key, whether or not it is a Dict."""
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {None: value}


def name_of(stem: str, key: Key) -> str:
    return stem if key is None else f"{stem}.{key}"


class OnnxPolicy(nn.Module):
    """Every input that `state_names` lists starts an episode as zeros, and comes back as next_NAME."""

    def __init__(
        self, policy: BasePolicy, raw_space: spaces.Space, statistics: VecNormalize | None, frame_stack: int
    ) -> None:
        super().__init__()
        self.policy: Any = policy
        self.statistics = statistics if statistics and statistics.norm_obs else None
        self.raw_spaces = parts_of(raw_space)
        self.frame_stack = frame_stack
        self.normalized_spaces = parts_of(statistics.observation_space if statistics else raw_space)
        # Plain numbers, because the exporter would trace the library's numpy calls.
        self.stacking = {
            key: StackedObservations.compute_stacking(frame_stack, space)[1:3]
            for key, space in self.normalized_spaces.items()
            if frame_stack > 1
        }
        self.input_names = list(self.zeros(1))
        self.state_names = [name for name in self.input_names if name.startswith(("frames", "lstm"))]
        self.output_names = ["action", *(f"next_{name}" for name in self.state_names)]

    def zeros(self, batch: int) -> dict[str, np.ndarray]:
        """A value of the right shape and type for each input."""
        inputs = {
            name_of("observation", key): np.zeros((batch, *space.shape), space.dtype)
            for key, space in self.raw_spaces.items()
        }
        if isinstance(self.policy, MaskableActorCriticPolicy):
            inputs["action_masks"] = np.ones((batch, self.policy.action_net.out_features), bool)
        for key, (_, shape) in self.stacking.items():
            inputs[name_of("frames", key)] = np.zeros((batch, *shape), np.float32)
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            layers, _, size = self.policy.lstm_hidden_state_shape
            inputs |= {
                name: np.zeros((batch, layers, size), np.float32) for name in ("lstm_hidden", "lstm_cell")
            }
        return inputs

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.input_names, values, strict=True))
        state: Named = {}
        parts = {key: self._prepared(key, inputs, state) for key in self.raw_spaces}
        observation = parts.get(None, parts)
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            actions = self._recurrent_actions(observation, inputs, state)
        elif isinstance(self.policy, MaskableActorCriticPolicy):
            actions = self._masked_actions(observation, inputs["action_masks"])
        else:
            actions = self.policy._predict(observation, deterministic=True)
        return self._for_env(actions), *(state[name] for name in self.state_names)

    def _prepared(self, key: Key, inputs: Named, state: Named) -> Tensor:
        """What the test envs do to an observation: normalise it, stack it, put its channels first."""
        values = inputs[name_of("observation", key)]
        if self.statistics and (moments := parts_of(self.statistics.obs_rms).get(key)):
            mean, deviation = moments.mean, np.sqrt(moments.var + self.statistics.epsilon)
            values = (values.double() - torch.tensor(mean)) / torch.tensor(deviation)
            values = values.float().clamp(-self.statistics.clip_obs, self.statistics.clip_obs)
        if key in self.stacking:
            axis, name = self.stacking[key][0], name_of("frames", key)
            width = values.shape[axis]
            kept = inputs[name].narrow(axis, width, width * (self.frame_stack - 1))
            values = state[name] = torch.cat([kept, values.float()], axis)
        wanted = parts_of(self.policy.observation_space)[key].shape
        return values.permute(0, 3, 1, 2) if len(wanted) == 3 and values.shape[1:] != wanted else values

    def _recurrent_actions(self, observation: Any, inputs: Named, state: Named) -> Tensor:
        """sb3-contrib's `get_distribution`, less its branch on episode starts, which cannot be traced."""
        policy = self.policy
        features = BasePolicy.extract_features(policy, observation, policy.pi_features_extractor)
        memory = tuple(inputs[name].transpose(0, 1).contiguous() for name in ("lstm_hidden", "lstm_cell"))
        outputs, (hidden, cell) = policy.lstm_actor(features[None], memory)
        state["lstm_hidden"], state["lstm_cell"] = hidden.transpose(0, 1), cell.transpose(0, 1)
        return policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(outputs[0])).mode()

    def _masked_actions(self, observation: Any, masks: Tensor) -> Tensor:
        policy, space = self.policy, self.policy.action_space
        features = BasePolicy.extract_features(policy, observation, policy.pi_features_extractor)
        logits = policy.action_net(policy.mlp_extractor.forward_actor(features)).masked_fill(
            ~masks, -torch.inf
        )
        if isinstance(space, spaces.Discrete):
            return logits.argmax(1)
        sizes = space.nvec.flatten().tolist() if isinstance(space, spaces.MultiDiscrete) else 2
        return torch.stack([choices.argmax(1) for choices in logits.split(sizes, 1)], 1)

    def _for_env(self, actions: Tensor) -> Tensor:
        space = self.policy.action_space
        actions = actions.reshape(-1, *space.shape)
        if not isinstance(space, spaces.Box):
            return actions.long()
        low, high = (torch.tensor(bound, dtype=torch.float32) for bound in (space.low, space.high))
        if self.policy.squash_output:
            return low + 0.5 * (actions + 1) * (high - low)
        return torch.minimum(torch.maximum(actions, low), high)
