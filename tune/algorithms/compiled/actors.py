"""The policy's side of a rollout: choose actions, and record them in the buffer."""

from typing import Any

import numpy as np
import torch
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import RolloutBuffer

from tune.algorithms.compiled.compiled_policy import CompiledPolicy
from tune.algorithms.compiled.kernels.rows import scatter
from tune.algorithms.compiled.minibatches import LSTM_STATES, Rollout
from tune.algorithms.compiled.network import SteppingNetwork
from tune.algorithms.compiled.observations import parts_of
from tune.algorithms.compiled.program import Kept, Program

_BATCH_SIZE = 256


class _Critic:
    """Estimates values outside the buffer, and leaves the rollout's LSTM states as they are."""

    def __init__(self, compiled: CompiledPolicy, rows: int) -> None:
        self._network = network = SteppingNetwork(compiled.policy, compiled.weights, rows, "rollout")
        self._program = program = Program()
        network.features.encode(program)
        if network.shares_lstm:
            network.step(program, network.actor)
        network.step(program, network.critic)

    def values(self, observations: Any, states: np.ndarray, episode_starts: Any) -> np.ndarray:
        network = self._network
        network.features.write(observations)
        network.states[:], network.episode_starts[:] = states, episode_starts
        self._program.run()
        return network.values


class Actor:
    """Values and log-probabilities wait until the rollout's end, where batches are cheaper."""

    def __init__(self, compiled: CompiledPolicy, n_envs: int, masked: bool) -> None:
        self._compiled, self._finishing = compiled, Kept(1)
        self.network = SteppingNetwork(compiled.policy, compiled.weights, n_envs, "rollout", masked)
        self._of_one, self._of_all = _Critic(compiled, 1), _Critic(compiled, n_envs)
        self._unsquash = compiled.policy.squash_output
        self._program = Program()
        self.network.act(self._program, compiled.stream)

    def begin(self, buffer: RolloutBuffer) -> None:
        """Call it after the buffer's `reset`."""
        self._buffer: Any = buffer
        self._compiled.rollout(buffer)  # which lets go of the last rollout's arrays
        # Views of the buffer's observations, shaped as the env gives them: (steps, envs, *space's shape).
        space: Any = self._compiled.policy.observation_space
        self._observations = [
            (key, part.reshape(*part.shape[:2], *(space if key is None else space[key]).shape))
            for key, part in parts_of(buffer.observations).items()
        ]

    def act(self, step: int, observations: Any, episode_starts: Any) -> np.ndarray:
        """Record a step's observations and actions, and return the actions for the envs."""
        buffer, network = self._buffer, self.network
        for key, stored in self._observations:
            stored[step] = observations if key is None else observations[key]
        buffer.episode_starts[step] = episode_starts
        network.features.write(observations)
        self._program.run()
        buffer.actions[step] = network.distribution.actions
        return network.env_actions.make(self._unsquash)

    def take_back(self, step: int) -> None:
        """Forget `step`, at which a callback stopped the rollout. Only an LSTM remembers it."""

    def finish(self) -> None:
        """Fill the buffer's values and log-probabilities."""
        rollout = self._compiled.rollout(self._buffer)
        self._finishing.get(rollout, _filling, rollout).run()

    def final_value(self, env: int, observation: Any) -> float:
        """The value of the last observation of an episode that was cut short."""
        return self._of_one.values(observation, self.network.states[:, :, env : env + 1], 0)[0]

    def next_values(self, observations: Any, episode_starts: np.ndarray) -> np.ndarray:
        """The values of the observations that follow the rollout."""
        return self._of_all.values(observations, self.network.states, episode_starts)


def _filling(rollout: Rollout) -> Program:
    program = Program()
    for part, network, samples in rollout.minibatches(program, np.arange(rollout.size), _BATCH_SIZE):
        part.call(scatter, network.values, samples, rollout.values)
        part.call(scatter, network.distribution.log_prob, samples, rollout.log_probs)
    return program


class RecurrentActor(Actor):
    """Also carries the LSTM states, and stores those from before each step. So the critic cannot wait."""

    def __init__(self, compiled: CompiledPolicy, n_envs: int, masked: bool) -> None:
        super().__init__(compiled, n_envs, masked)
        # sb3-contrib's rollouts clip squashed actions, and only its `predict` rescales them.
        self._unsquash = False
        network, program = self.network, self._program
        network.step(program, network.critic)
        if not network.critic.lstms:
            program.copy(network.states[:2], network.states[2:])
        network.distribution.evaluate(program)

    def carry(self, states: RNNStates) -> RNNStates:
        """Go on from these states. Returns views that follow them as the rollout goes on."""
        self.network.states[:] = [state.detach().numpy() for state in (*states.pi, *states.vf)]
        views = tuple(map(torch.from_numpy, self.network.states))
        return RNNStates(views[:2], views[2:])

    def act(self, step: int, observations: Any, episode_starts: Any) -> np.ndarray:
        buffer, network = self._buffer, self.network
        for index, name in enumerate(LSTM_STATES):
            getattr(buffer, name)[step] = network.states[index]
        network.episode_starts[:] = episode_starts
        actions = super().act(step, observations, episode_starts)
        buffer.values[step], buffer.log_probs[step] = network.values, network.distribution.log_prob
        return actions

    def take_back(self, step: int) -> None:
        self.network.states[:] = [getattr(self._buffer, name)[step] for name in LSTM_STATES]

    def finish(self) -> None:
        """Each step has stored its values and log-probabilities."""
