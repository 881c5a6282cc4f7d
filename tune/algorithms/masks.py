"""Action masks, in sb3-contrib's layout, for any actor-critic policy.

A mask has one flag for each choice of a Discrete or MultiDiscrete action, and two for each bit of a
MultiBinary one: whether it may be 0, and whether it may be 1. Masking fixes some of the policy's logits.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms.overriding import replaced
from tune.algorithms.recurrent import FusedRecurrentPPO

CERTAIN = 1e8  # finite, so that a probability of zero times its logarithm is zero


def uses_masks(model: BaseAlgorithm) -> bool:
    """Whether its `predict` should be given `action_masks`."""
    return isinstance(model, MaskablePPO) or (isinstance(model, TakesMasks) and model.masks)


def mask_size(space: spaces.Space) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    raise ValueError(f"masks need Discrete, MultiDiscrete or MultiBinary actions, not {space}")


def as_masks(given: Any, space: spaces.Space, rows: int | None = None) -> np.ndarray:
    """`given` as booleans (rows, flags)."""
    masks, size = np.asarray(given, bool), mask_size(space)
    if masks.size != size * (max(masks.size // size, 1) if rows is None else rows):
        raise ValueError(
            f"action masks for {space} need {size} flags for each env, not the shape {masks.shape}"
        )
    return masks.reshape(-1, size)


def fixed_logits(masks: Any, n_logits: int) -> tuple[Any, Any]:
    """Which logits (rows, n_logits) the masks fix, and at what. It takes arrays or tensors."""
    if masks.shape[1] == n_logits:
        return ~masks, -CERTAIN
    may_be_0, may_be_1 = masks[:, 0::2], masks[:, 1::2]  # a Bernoulli bit has a single logit
    return ~(may_be_0 & may_be_1), CERTAIN * may_be_1 - CERTAIN * may_be_0


def record_masks(env: VecEnv, buffer: Any) -> np.ndarray:
    """Ask the envs for their masks, and keep them in the rollout buffer for the step that it takes next."""
    masks = as_masks(env.env_method("action_masks"), buffer.action_space, buffer.n_envs)
    if buffer.pos == 0:
        buffer.action_masks = np.ones((buffer.buffer_size, *masks.shape), bool)
    buffer.action_masks[buffer.pos] = masks
    return masks


def masking(policy: Any, masks: Callable[[], Any]) -> AbstractContextManager[Any]:
    """A context in which a torch policy obeys `masks()`."""

    def fix(module: Any, inputs: Any, logits: torch.Tensor) -> torch.Tensor:
        flags = torch.as_tensor(masks(), device=logits.device)
        if len(flags) != len(logits):
            raise ValueError(f"there are {len(flags)} action masks for {len(logits)} observations")
        if flags.shape == logits.shape:  # sb3-contrib normalises them first, and this gives its very digits.
            parts = logits.split(list(map(int, getattr(policy.action_space, "nvec", logits.shape[1:]))), 1)
            logits = torch.cat([part - part.logsumexp(-1, keepdim=True) for part in parts], 1)
        return torch.where(*fixed_logits(flags, logits.shape[1]), logits)

    return policy.action_net.register_forward_hook(fix)


class TakesMasks(OnPolicyAlgorithm):
    """Adds the argument `masks`: whether to obey the envs' `action_masks()`."""

    masks = False

    def __init__(self, *args: Any, masks: bool = False, **kwargs: Any) -> None:
        self.masks = masks
        super().__init__(*args, **kwargs)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self.masks and self.env is not None:
            mask_size(self.action_space)
            if not self.env.has_attr("action_masks"):
                raise ValueError("masks=True needs an env with an action_masks() method")
        return super()._setup_learn(*args, **kwargs)

    def _masking_rollout(self, env: VecEnv, buffer: RolloutBuffer) -> AbstractContextManager[Any]:
        """For SB3's collectors. Only `forward` is masked, since a callback may `predict` for other envs."""
        forward = self.policy.forward

        def masked_forward(*args: Any, **kwargs: Any) -> Any:
            masks = record_masks(env, buffer)
            with masking(self.policy, lambda: masks):
                return forward(*args, **kwargs)

        return replaced(self.policy, "forward", masked_forward) if self.masks else nullcontext()

    def _predict_in_torch(self, action_masks: Any, *arguments: Any) -> tuple[np.ndarray, Any]:
        if action_masks is None:
            return self.policy.predict(*arguments)
        with masking(self.policy, lambda: as_masks(action_masks, self.action_space)):
            return self.policy.predict(*arguments)


class _MaskedInTorch(TakesMasks):
    """SB3's own rollouts and updates, with masks. The saved files are SB3's too."""

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        with self._masking_rollout(env, rollout_buffer):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)

    def train(self) -> None:
        with self._masking_minibatches() if self.masks else nullcontext():
            super().train()

    @contextmanager
    def _masking_minibatches(self) -> Iterator[None]:
        buffer: Any = self.rollout_buffer
        every_mask, get_samples = buffer.swap_and_flatten(buffer.action_masks), buffer._get_samples
        masks = None

        def get_samples_and_masks(indices: np.ndarray, *args: Any) -> Any:
            nonlocal masks
            minibatch, masks = get_samples(indices, *args), every_mask[indices]
            if hasattr(buffer, "pad"):  # a recurrent buffer has just cut the minibatch into padded sequences
                masks = buffer.pad(masks).flatten(0, 1).bool()
            return minibatch

        with replaced(buffer, "_get_samples", get_samples_and_masks), masking(self.policy, lambda: masks):
            yield

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        return self._predict_in_torch(action_masks, observation, state, episode_start, deterministic)


class MaskedPPO(_MaskedInTorch, PPO):
    """SB3's PPO with the argument `masks`."""


class MaskedA2C(_MaskedInTorch, A2C):
    """SB3's A2C with the argument `masks`."""


class MaskedRecurrentPPO(_MaskedInTorch, FusedRecurrentPPO):
    """`FusedRecurrentPPO` with the argument `masks`."""
