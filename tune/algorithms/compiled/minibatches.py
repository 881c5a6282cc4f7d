"""Run the network on minibatches of a rollout buffer, in SB3's order and with SB3's cuts."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy

from tune.algorithms.compiled.kernels import draws, losses, rows, sequences
from tune.algorithms.compiled.kernels.programs import affine
from tune.algorithms.compiled.layers import Sequences
from tune.algorithms.compiled.network import Network
from tune.algorithms.compiled.observations import parts_of
from tune.algorithms.compiled.optimizer import require_finite_loss
from tune.algorithms.compiled.program import Kept, Number, Program, Slot
from tune.algorithms.compiled.weights import FlatWeights

_COLUMNS = ("values", "log_probs", "advantages", "returns")
LSTM_STATES = ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")


class Minibatch(NamedTuple):
    """Steps added to `program` find the `network` evaluated, with a row for each of the `samples`."""

    program: Program
    network: Network
    samples: np.ndarray


def layout_of(buffer: Any) -> Hashable:
    """All that a program for one buffer needs of another."""
    dtypes = (part.dtype for part in parts_of(buffer.observations).values())
    return buffer.buffer_size, buffer.n_envs, hasattr(buffer, "action_masks"), buffer.actions.dtype, *dtypes


class Rollout:
    """A rollout buffer as programs see it. A sample is a row's number: step * envs + env."""

    def __init__(self, policy: ActorCriticPolicy, weights: FlatWeights, buffer: Any) -> None:
        self._policy, self._weights, self._networks = policy, weights, Kept()
        self.kept = Kept(1)  # for the program of its update
        self._n_steps, self._n_envs = buffer.buffer_size, buffer.n_envs
        self.size = size = self._n_steps * self._n_envs
        self.env_by_env = np.arange(size).reshape(self._n_steps, -1).T.flatten()  # as SB3 numbers them
        self._observations = {
            key: Slot((size, part.size // size), part.dtype)
            for key, part in parts_of(buffer.observations).items()
        }
        self._slots = {name: Slot((size,), np.float32) for name in _COLUMNS}
        self.values, self.log_probs, self.advantages, self.returns = self._slots.values()
        self._slots["actions"] = Slot((size, buffer.action_dim), buffer.actions.dtype)
        if hasattr(buffer, "action_masks"):
            self._slots["action_masks"] = Slot((size, buffer.action_masks.shape[-1]), bool)
        self._recurrent = hasattr(buffer, LSTM_STATES[0])
        if self._recurrent:
            _, layers, _, units = buffer.hidden_state_shape
            self._slots |= {name: Slot((size * layers, units), np.float32) for name in LSTM_STATES}
            self._slots["episode_starts"] = Slot((size,), np.float32)

    def bind(self, buffer: Any) -> None:
        for key, part in parts_of(buffer.observations).items():
            self._observations[key].bind(self._step_by_step(part))
        for name, slot in self._slots.items():
            slot.bind(self._step_by_step(getattr(buffer, name), name in LSTM_STATES))

    def _step_by_step(self, array: np.ndarray, has_layers: bool = False) -> np.ndarray:
        """The buffer's own `get`, which a callback may have called, lays the samples out env by env."""
        if len(array) == self._n_steps:
            return array
        by_step = array.reshape(self._n_envs, self._n_steps, *array.shape[1:]).swapaxes(0, 1)
        return by_step.swapaxes(1, 2) if has_layers else by_step

    def shuffled(self, program: Program, stream: Slot) -> np.ndarray:
        """An epoch's order, with the draws that SB3 makes."""
        order = np.zeros_like(self.env_by_env)
        program.call(draws.rearrange, stream, self.env_by_env, self._recurrent, order)
        return order

    def minibatches(self, program: Program, order: np.ndarray, batch_size: int) -> Iterator[Minibatch]:
        """The whole ones, as the body of a loop, and then any shorter last one."""
        whole, rest = divmod(self.size, batch_size)
        if whole:
            with program.repeat(whole) as body:
                body.let_python_run()
                samples = np.zeros(batch_size, np.int64)
                body.call(rows.copy_rows, order, body.turn, batch_size, samples)
                yield self.evaluate(body, samples)
        if rest:
            yield self.evaluate(program, order[-rest:])

    def evaluate(self, program: Program, samples: np.ndarray) -> Minibatch:
        """Find the values, log-probabilities and entropies."""
        masks, n_rows = self._slots.get("action_masks"), len(samples)
        network = self._networks.get(
            n_rows, Network, self._policy, self._weights, n_rows, "update", bool(masks)
        )
        if self._recurrent:
            samples = self._start_sequences(program, samples, network)
        network.features.encode(program, network.features.gather(program, self._observations, samples))
        program.gather(self._slots["actions"], samples, network.distribution.actions)
        if masks:
            program.gather(masks, samples, network.masks)
        network.actor.forward(program)
        network.critic.forward(program)
        network.obey_masks(program)
        network.distribution.evaluate(program)
        return Minibatch(program, network, samples)

    def _start_sequences(self, program: Program, samples: np.ndarray, network: Network) -> np.ndarray:
        packed, firsts, lengths = np.zeros((3, len(samples)), np.int64)
        bounds, starts = np.zeros(len(samples) + 1, np.int64), self._slots["episode_starts"]
        longest = program.call(sequences.pack, samples, starts, self._n_envs, packed, bounds, firsts, lengths)
        states = [self._slots[name] for name in LSTM_STATES]
        for tower, own in ((network.actor, states[:2]), (network.critic, states[2:])):
            for layer in tower.lstms:
                layer.start(program, Sequences(packed, bounds, longest, self._n_envs, starts), *own)
        return packed

    def add_losses(self, batch: Minibatch, policy_loss: Number, clip_range_vf: Number) -> dict[str, Number]:
        """The value and entropy losses and the total, by the settings `vf_coef` and `ent_coef`."""
        program, network, samples = batch
        outputs = network.values, network.distribution.entropy
        value_loss, entropy_loss = program.call(
            losses.value_and_entropy,
            *(samples, self.returns, self.values, *outputs, clip_range_vf, "vf_coef", network.d_values),
        )
        loss = program.call(affine, "ent_coef", entropy_loss, policy_loss)
        loss = program.call(affine, "vf_coef", value_loss, loss)
        return {"value_loss": value_loss, "entropy_loss": entropy_loss, "loss": loss}


def backpropagate(batch: Minibatch, loss: Number) -> None:
    """From the gradients that the loss kernels left, to those of the weights."""
    program, network, samples = batch
    require_finite_loss(program, loss)
    network.backward(program, program.call(affine, "ent_coef", -1 / len(samples), 0.0))
