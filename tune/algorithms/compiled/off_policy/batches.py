"""Minibatches from SB3's replay buffers, which stay as SB3 saves and loads them."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.vec_env import VecNormalize

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels.replay import draw_transitions, gather
from tune.algorithms.compiled.observations import Features
from tune.algorithms.generators import Generators

_UNIFORM_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


def _take(stored: Any, samples: np.ndarray) -> Any:
    """Some transitions of an array (steps, envs, ...), or of a dict of them."""
    if type(stored) is dict:
        return {key: _take(part, samples) for key, part in stored.items()}
    return stored.reshape((-1, *stored.shape[2:])).take(samples, 0)


class Batch:
    """`rows` transitions for `network`. A target is `returns` + `discounts` times the next value."""

    def __init__(self, network: Any, rows: int) -> None:
        self.features, self.next_features = Features(network, rows), Features(network, rows)
        self.actions = zeros(rows, get_action_dim(network.action_space))
        self.returns, self.discounts = zeros(rows), zeros(rows)
        space = network.observation_space
        self._obs_shape, self._is_box = get_obs_shape(space), isinstance(space, spaces.Box)
        self._firsts, self._lasts = np.zeros((2, rows), np.int64)
        self._rewards, self._factors = zeros(rows, 1), zeros(rows, 1)

    def draw(
        self, buffer: Any, normalizer: VecNormalize | None, gamma: float, generators: Generators
    ) -> None:
        if type(buffer) in _UNIFORM_BUFFERS and not buffer.optimize_memory_usage:
            self._draw_uniformly(buffer, normalizer, gamma, generators.numpy)
            return
        with generators.as_global_numpy():
            sample = buffer.sample(len(self.returns), env=normalizer)
        self.features.write(sample.observations)
        self.next_features.write(sample.next_observations)
        self.actions[:] = sample.actions.numpy()
        self.returns[:] = sample.rewards.numpy().ravel()
        discounts = gamma if sample.discounts is None else sample.discounts
        self.discounts[:] = ((1 - sample.dones) * discounts).numpy().ravel()

    def _draw_uniformly(
        self, buffer: Any, normalizer: VecNormalize | None, gamma: float, random: np.random.RandomState
    ) -> None:
        rows, n_steps, filled = len(self.returns), 1, buffer.size()
        if not filled:
            raise ValueError("the replay buffer is empty")
        if buffer.obs_shape != self._obs_shape:  # the kernels check no bounds
            raise ValueError(
                f"the replay buffer holds observations of {buffer.obs_shape}, not {self._obs_shape}"
            )
        if type(buffer) is NStepReplayBuffer:
            n_steps, gamma = buffer.n_steps, buffer.gamma
        if n_steps != self._rewards.shape[1]:
            self._rewards, self._factors = zeros(rows, n_steps), zeros(rows, n_steps)
        rewards = self._rewards
        draw_transitions(
            random.random_sample(rows),
            buffer.rewards,
            buffer.dones,
            buffer.timeouts,
            filled,
            buffer.pos,
            gamma,
            self._firsts,
            self._lasts,
            rewards,
            self._factors,
            self.discounts,
        )
        for stored, samples, features in (
            (buffer.observations, self._firsts, self.features),
            (buffer.next_observations, self._lasts, self.next_features),
        ):
            if normalizer is None and self._is_box and stored.dtype == np.float32:
                gather(stored.ravel(), samples, features.values)
            else:
                observations = _take(stored, samples)
                features.write(observations if normalizer is None else normalizer.normalize_obs(observations))
        if normalizer is not None:
            rewards = normalizer.normalize_reward(rewards)
        self.actions[:] = _take(buffer.actions, self._firsts)
        self.returns[:] = rewards[:, 0] if n_steps == 1 else np.einsum("ij,ij->i", rewards, self._factors)
