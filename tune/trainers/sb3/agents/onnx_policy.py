"""An agent's policy as one torch module, from raw observations to the env's actions."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import StackedObservations, VecNormalize
from torch import Tensor, nn

from tune.algorithms.masks import fixed_logits, mask_size
from tune.trainers.sb3.envs.space_repair import SpaceRepair
from tune.trainers.sb3.rescaling import ActionScale

Named = dict[str, Tensor]
Key = str | None  # of a Dict observation


def parts_of(value: Any) -> dict[Key, Any]:
    """A space or an observation by key, whether or not it is a Dict."""
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {None: value}


def name_of(stem: str, *keys: Any) -> str:
    return ".".join([stem, *(str(key) for key in keys if key is not None)])


class OnnxPolicy(nn.Module):
    """Every input that `state_names` lists starts an episode as zeros, and comes back as next_NAME."""

    def __init__(
        self,
        policy: BasePolicy,
        repair: SpaceRepair,
        repaired_space: spaces.Space,
        statistics: VecNormalize | None,
        frame_stack: int,
        stacks_first: bool,
        masked: bool,
        scale: ActionScale | None,
    ) -> None:
        super().__init__()
        self.policy: Any = policy
        self.repair = repair
        self.masked = masked
        self.scale = scale
        self.exploration: float | None = None  # Unless it is None, actions are sampled. It is DQN's epsilon.
        self.statistics = statistics if statistics and statistics.norm_obs else None
        self.frame_stack = frame_stack
        self.stacks_first = stacks_first
        stacked_space = statistics.observation_space if statistics and not stacks_first else repaired_space
        # Plain numbers, because the exporter would trace the library's numpy calls.
        self.stacking = {
            key: StackedObservations.compute_stacking(frame_stack, space)[1:3]
            for key, space in parts_of(stacked_space).items()
            if frame_stack > 1
        }
        self.observation_names = [name_of("observation", *leaf.path) for leaf in repair.leaves]
        self.input_names = list(self.zeros(1))
        self.state_names = [name for name in self.input_names if name.startswith(("frames", "lstm"))]
        action_names = [name_of("action", *leaf.path) for leaf in repair.action_leaves] or ["action"]
        self.output_names = [*action_names, *(f"next_{name}" for name in self.state_names)]

    def zeros(self, batch: int) -> dict[str, np.ndarray]:
        """A value of the right shape and type for each input."""
        inputs = {
            name: np.zeros((batch, *leaf.shape), leaf.dtype)
            for name, leaf in zip(self.observation_names, self.repair.leaves, strict=True)
        }
        if self.masked:
            inputs["action_masks"] = np.ones((batch, mask_size(self.policy.action_space)), bool)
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
        repaired = self.repair.observations([inputs[name] for name in self.observation_names], torch)
        parts = {key: self._prepared(key, part, inputs, state) for key, part in parts_of(repaired).items()}
        observation = parts.get(None, parts)
        actions = self._for_env(self._actions(observation, inputs, state))
        actions = self.scale.for_env(actions, torch) if self.scale else actions
        for_env = self.repair.actions(actions, torch) if self.repair.action_leaves else [actions]
        return *for_env, *(state[name] for name in self.state_names)

    def _actions(self, observation: Any, inputs: Named, state: Named) -> Tensor:
        policy, deterministic = self.policy, self.exploration is None
        if self.masked:
            return self._masked_actions(self._latent(observation, inputs, state), inputs["action_masks"])
        if isinstance(policy, RecurrentActorCriticPolicy):
            distribution = policy._get_action_dist_from_latent(self._latent(observation, inputs, state))
            return distribution.get_actions(deterministic)
        actions = policy._predict(observation, deterministic=deterministic)
        if not self.exploration:
            return actions
        explores, draws = (torch.rand_like(actions, dtype=torch.float32) for _ in range(2))
        return torch.where(explores < self.exploration, (draws * int(policy.action_space.n)).long(), actions)

    def _prepared(self, key: Key, values: Tensor, inputs: Named, state: Named) -> Tensor:
        """What the test envs do to an observation: normalise it, stack it, put its channels first."""
        if self.stacks_first:
            values = self._normalised(key, self._stacked(key, values, inputs, state))
        else:
            values = self._stacked(key, self._normalised(key, values), inputs, state)
        wanted = parts_of(self.policy.observation_space)[key].shape
        return values.permute(0, 3, 1, 2) if len(wanted) == 3 and values.shape[1:] != wanted else values

    def _normalised(self, key: Key, values: Tensor) -> Tensor:
        if not (self.statistics and (moments := parts_of(self.statistics.obs_rms).get(key))):
            return values
        mean, deviation = moments.mean, np.sqrt(moments.var + self.statistics.epsilon)
        values = (values.double() - torch.tensor(mean)) / torch.tensor(deviation)
        return values.float().clamp(-self.statistics.clip_obs, self.statistics.clip_obs)

    def _stacked(self, key: Key, values: Tensor, inputs: Named, state: Named) -> Tensor:
        if key not in self.stacking:
            return values
        axis, name = self.stacking[key][0], name_of("frames", key)
        width = values.shape[axis]
        kept = inputs[name].narrow(axis, width, width * (self.frame_stack - 1))
        state[name] = torch.cat([kept, values.float()], axis)
        return state[name]

    def _latent(self, observation: Any, inputs: Named, state: Named) -> Tensor:
        """The last layer's input. sb3-contrib's own way there branches on episode starts, which cannot be traced."""
        policy = self.policy
        features = BasePolicy.extract_features(policy, observation, policy.pi_features_extractor)
        if not isinstance(policy, RecurrentActorCriticPolicy):
            return policy.mlp_extractor.forward_actor(features)
        memory = tuple(inputs[name].transpose(0, 1).contiguous() for name in ("lstm_hidden", "lstm_cell"))
        outputs, (hidden, cell) = policy.lstm_actor(features[None], memory)
        state["lstm_hidden"], state["lstm_cell"] = hidden.transpose(0, 1), cell.transpose(0, 1)
        return policy.mlp_extractor.forward_actor(outputs[0])

    def _masked_actions(self, latent: Tensor, masks: Tensor) -> Tensor:
        space, logits = self.policy.action_space, self.policy.action_net(latent)
        logits = torch.where(*fixed_logits(masks, logits.shape[1]), logits)
        if logits.shape[1] != masks.shape[1]:  # one logit for each bit
            return logits > 0 if self.exploration is None else logits.sigmoid() > torch.rand_like(logits)
        if self.exploration is not None:  # The largest logit after Gumbel noise is a sample.
            logits = logits - (-torch.rand_like(logits).clamp(1e-20, 1 - 1e-7).log()).log()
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
