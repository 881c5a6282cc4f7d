"""The policy's side of a rollout: choose actions, and record them in the buffer."""

from typing import Any

import numpy as np
import torch
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import RolloutBuffer

from tune.algorithms.compiled.compiled_policy import CompiledPolicy
from tune.algorithms.compiled.distributions import StateDependentGaussian
from tune.algorithms.compiled.network import Network


class Actor:
    """Lives for one rollout. `actions`, `values` and `log_probs` are the latest step's rows of the buffer."""

    def __init__(self, compiled: CompiledPolicy, buffer: RolloutBuffer) -> None:
        self.compiled = compiled
        self.buffer: Any = buffer
        self.network = compiled.network("rollout", buffer.n_envs)
        self.unsquash = compiled.policy.squash_output

    def reset_noise(self) -> None:
        assert isinstance(self.network.distribution, StateDependentGaussian)
        self.network.distribution.reset_noise()

    def act(self, step: int, observations: Any, episode_starts: Any) -> np.ndarray:
        """Record all of a step but its rewards, and return the actions for the envs."""
        buffer, distribution = self.buffer, self.network.distribution
        if isinstance(observations, dict):
            for key, stored in buffer.observations.items():
                stored[step] = observations[key].reshape(stored.shape[1:])
        else:
            buffer.observations[step] = observations.reshape(buffer.observations.shape[1:])
        buffer.episode_starts[step] = episode_starts
        self.network.features.write(observations)
        self._forward(step)
        distribution.choose()
        distribution.evaluate()
        self.actions, self.values = buffer.actions[step], buffer.values[step]
        self.log_probs = buffer.log_probs[step]
        self.actions[:] = distribution.actions
        self.values[:] = self.network.values
        self.log_probs[:] = distribution.log_prob
        return self.compiled.env_actions(distribution.actions, self.unsquash)

    def _forward(self, step: int) -> None:
        self.network.actor.forward()
        self.network.critic.forward()

    def take_back(self, step: int) -> None:
        """Forget `step`, at which a callback stopped the rollout. Only an LSTM remembers it."""

    def final_value(self, env: int, observation: Any) -> float:
        """The value of the last observation of an episode that was cut short."""
        network = self.compiled.network("bootstrap", 1)
        network.features.write(observation)
        return self._estimate(network, slice(env, env + 1), np.zeros(1, np.float32))[0]

    def next_values(self, observations: Any, episode_starts: np.ndarray) -> np.ndarray:
        """The values of the observations that follow the rollout."""
        self.network.features.write(observations)
        return self._estimate(self.network, slice(None), episode_starts)

    def _estimate(self, network: Network, envs: slice, episode_starts: np.ndarray) -> np.ndarray:
        network.critic.forward()
        return network.values


class RecurrentActor(Actor):
    """Also carries the LSTM states, and stores those from before each step."""

    def __init__(self, compiled: CompiledPolicy, buffer: Any, states: RNNStates) -> None:
        super().__init__(compiled, buffer)
        # sb3-contrib's rollouts clip squashed actions, and only its `predict` rescales them.
        self.unsquash = False
        # (4, layers, envs, size): the actor's hidden and cell states, then the critic's.
        self.states = np.stack([state.detach().numpy() for state in (*states.pi, *states.vf)])
        self.stored = (
            buffer.hidden_states_pi,
            buffer.cell_states_pi,
            buffer.hidden_states_vf,
            buffer.cell_states_vf,
        )

    def torch_states(self) -> RNNStates:
        """Views that follow the states as the rollout goes on."""
        views = tuple(map(torch.from_numpy, self.states))
        return RNNStates(views[:2], views[2:])

    def _forward(self, step: int) -> None:
        network, states, starts = self.network, self.states, self.buffer.episode_starts[step]
        for index, stored in enumerate(self.stored):
            stored[step] = states[index]
        network.step(network.actor, states[0], states[1], starts)
        if network.critic.lstms:
            network.step(network.critic, states[2], states[3], starts)
        else:
            network.critic.forward()
            states[2:] = states[:2]

    def take_back(self, step: int) -> None:
        self.states[:] = [stored[step] for stored in self.stored]

    def _estimate(self, network: Network, envs: slice, episode_starts: np.ndarray) -> np.ndarray:
        hidden, cell = self.states[2:, :, envs].copy()
        if network.critic.lstms:
            network.step(network.critic, hidden, cell, episode_starts)
        else:
            if self.compiled.policy.shared_lstm:
                network.step(network.actor, hidden, cell, episode_starts)
            network.critic.forward()
        return network.values
