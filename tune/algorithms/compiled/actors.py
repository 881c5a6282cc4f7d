"""The policy's side of a rollout: choose actions, and record them in the buffer."""

from typing import Any

import numpy as np
import torch
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.buffers import RolloutBuffer

from tune.algorithms.compiled.compiled_policy import CompiledPolicy
from tune.algorithms.compiled.network import Network

_BATCH_SIZE = 256
Masks = np.ndarray | None


class Actor:
    """Lives for one rollout. Values and log-probabilities wait until its end, where batches are cheaper."""

    def __init__(self, compiled: CompiledPolicy, buffer: RolloutBuffer) -> None:
        self.compiled = compiled
        self.buffer: Any = buffer
        self.network = compiled.network("rollout", buffer.n_envs)
        self.unsquash = compiled.policy.squash_output
        # Views of the buffer's observations, shaped as the env gives them: (steps, envs, *space's shape).
        space: Any = compiled.policy.observation_space
        self._observations: Any
        if isinstance(buffer.observations, dict):
            self._observations = {
                key: self._by_step(part, space[key]) for key, part in buffer.observations.items()
            }
        else:
            self._observations = self._by_step(buffer.observations, space)

    @staticmethod
    def _by_step(stored: np.ndarray, space: Any) -> np.ndarray:
        return stored.reshape(*stored.shape[:2], *space.shape)

    def act(
        self, step: int, observations: Any, episode_starts: Any, noise: np.ndarray, masks: Masks
    ) -> np.ndarray:
        """Record a step's observations and actions, and return the actions for the envs."""
        buffer, network = self.buffer, self.network
        if type(self._observations) is dict:
            for key, stored in self._observations.items():
                stored[step] = observations[key]
        else:
            self._observations[step] = observations
        buffer.episode_starts[step] = episode_starts
        network.features.write(observations)
        self._choose(step, noise, masks)
        buffer.actions[step] = network.distribution.actions
        return network.env_actions.make(self.unsquash)

    def _choose(self, step: int, noise: np.ndarray, masks: Masks) -> None:
        self.network.actor.forward()
        self.network.obey(masks)
        self.network.distribution.choose(noise)

    def take_back(self, step: int) -> None:
        """Forget `step`, at which a callback stopped the rollout. Only an LSTM remembers it."""

    def finish(self) -> None:
        """Fill the buffer's values and log-probabilities."""
        buffer = self.buffer
        values, log_probs = buffer.values.reshape(-1), buffer.log_probs.reshape(-1)
        actions = buffer.actions.reshape(len(values), -1)
        masks = buffer.action_masks.reshape(len(values), -1) if hasattr(buffer, "action_masks") else None
        observations: Any = buffer.observations
        if isinstance(observations, dict):
            observations = {key: part.reshape(len(values), -1) for key, part in observations.items()}
        else:
            observations = observations.reshape(len(values), -1)
        for start in range(0, len(values), _BATCH_SIZE):
            samples = np.arange(start, min(start + _BATCH_SIZE, len(values)))
            network = self.compiled.network("update", len(samples))
            network.evaluate(observations, actions, masks, samples)
            values[samples], log_probs[samples] = network.values, network.distribution.log_prob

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
    """Also carries the LSTM states, and stores those from before each step. So the critic cannot wait."""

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

    def _choose(self, step: int, noise: np.ndarray, masks: Masks) -> None:
        network, states, starts = self.network, self.states, self.buffer.episode_starts[step]
        for index, stored in enumerate(self.stored):
            stored[step] = states[index]
        network.step(network.actor, states[0], states[1], starts)
        if network.critic.lstms:
            network.step(network.critic, states[2], states[3], starts)
        else:
            network.critic.forward()
            states[2:] = states[:2]
        network.obey(masks)
        network.distribution.choose(noise)
        network.distribution.evaluate()
        self.buffer.values[step] = network.values
        self.buffer.log_probs[step] = network.distribution.log_prob

    def take_back(self, step: int) -> None:
        self.states[:] = [stored[step] for stored in self.stored]

    def finish(self) -> None:
        """Each step has stored its values and log-probabilities."""

    def _estimate(self, network: Network, envs: slice, episode_starts: np.ndarray) -> np.ndarray:
        hidden, cell = self.states[2:, :, envs].copy()
        if network.critic.lstms:
            network.step(network.critic, hidden, cell, episode_starts)
        else:
            if self.compiled.policy.shared_lstm:
                network.step(network.actor, hidden, cell, episode_starts)
            network.critic.forward()
        return network.values
