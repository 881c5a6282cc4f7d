"""Run the network on minibatches of a full rollout buffer, in SB3's order and with SB3's cuts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from stable_baselines3.common.buffers import RolloutBuffer

from tune.algorithms.compiled.compiled_policy import CompiledPolicy
from tune.algorithms.compiled.kernels import losses, sequences
from tune.algorithms.compiled.network import Network

_COLUMNS = ("actions", "values", "log_probs", "advantages", "returns")
_LSTM_STATES = ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")


def _flatten(buffer: Any, recurrent: bool) -> None:
    """Number the samples env by env, in place, as the buffer's own `get` does."""
    if buffer.generator_ready:
        return
    if isinstance(buffer.observations, dict):
        buffer.observations = {
            key: buffer.swap_and_flatten(part) for key, part in buffer.observations.items()
        }
    else:
        buffer.observations = buffer.swap_and_flatten(buffer.observations)
    for name in _COLUMNS:
        setattr(buffer, name, buffer.swap_and_flatten(getattr(buffer, name)))
    if hasattr(buffer, "action_masks"):
        buffer.action_masks = buffer.swap_and_flatten(buffer.action_masks)
    if recurrent:
        buffer.episode_starts = buffer.swap_and_flatten(buffer.episode_starts)
        for name in _LSTM_STATES:
            setattr(buffer, name, buffer.swap_and_flatten(getattr(buffer, name).swapaxes(1, 2)))
    buffer.generator_ready = True


class Minibatches:
    """One update's view of the buffer. `values`, `log_probs`, `advantages` and `returns` are (samples,)."""

    def __init__(self, compiled: CompiledPolicy, buffer: RolloutBuffer) -> None:
        if not buffer.full:
            raise ValueError("the rollout buffer must be full before an update")
        self._recurrent = isinstance(buffer, RecurrentRolloutBuffer | RecurrentDictRolloutBuffer)
        _flatten(buffer, self._recurrent)
        self._compiled = compiled
        self._buffer: Any = buffer
        self.size = buffer.buffer_size * buffer.n_envs
        self.values, self.log_probs, self.advantages, self.returns = (
            np.ascontiguousarray(getattr(buffer, name), np.float32).reshape(self.size)
            for name in _COLUMNS[1:]
        )

    def epoch(
        self, batch_size: int | None, random: np.random.RandomState
    ) -> Iterator[tuple[np.ndarray, Network]]:
        """Yield `evaluate` of each minibatch, with the draws that SB3 makes."""
        if self._recurrent:
            order = np.roll(np.arange(self.size), -random.randint(self.size))
        else:
            order = random.permutation(self.size)
        batch_size = batch_size or self.size
        for start in range(0, self.size, batch_size):
            yield self.evaluate(order[start : start + batch_size])

    def evaluate(self, samples: np.ndarray) -> tuple[np.ndarray, Network]:
        """Run the network on `samples`. Returns them in the order of its rows, and the network."""
        network = self._compiled.network("update", len(samples))
        if self._recurrent:
            samples = self._start_sequences(samples, network)
        buffer = self._buffer
        network.evaluate(buffer.observations, buffer.actions, getattr(buffer, "action_masks", None), samples)
        return samples, network

    def value_and_entropy_losses(
        self, samples: np.ndarray, network: Network, vf_coef: float, clip_range: float = math.inf
    ) -> tuple[float, float]:
        """After `evaluate`. It leaves the gradient in the network's `d_values`."""
        return losses.value_and_entropy(
            samples,
            self.returns,
            self.values,
            network.values,
            network.distribution.entropy,
            clip_range,
            float(vf_coef),
            network.d_values,
        )

    def _start_sequences(self, samples: np.ndarray, network: Network) -> np.ndarray:
        buffer, starts = self._buffer, self._buffer.episode_starts.ravel()
        packed, bounds, firsts, lengths = np.empty((4, len(samples) + 1), np.int64)
        longest = sequences.pack(samples, starts, buffer.buffer_size, packed, bounds, firsts, lengths)
        layout = starts, packed[: bounds[1]], bounds[: longest + 1]
        for layer in network.actor.lstms:
            layer.start(buffer.hidden_states_pi, buffer.cell_states_pi, *layout)
        for layer in network.critic.lstms:
            layer.start(buffer.hidden_states_vf, buffer.cell_states_vf, *layout)
        return packed[:-1]
