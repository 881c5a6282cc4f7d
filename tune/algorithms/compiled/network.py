"""An SB3 actor-critic policy as two towers of compiled layers."""

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.distributions import make_distribution, require_finite_output
from tune.algorithms.compiled.env_actions import EnvActions
from tune.algorithms.compiled.kernels.discrete import obey_masks
from tune.algorithms.compiled.layers import Dense, Lstm, Sequences, Signal, Use
from tune.algorithms.compiled.observations import Features
from tune.algorithms.compiled.program import Number, Program, Slot
from tune.algorithms.compiled.towers import Tower
from tune.algorithms.compiled.weights import FlatWeights
from tune.algorithms.masks import CERTAIN, mask_size


class Network:
    """Runs a policy on batches of exactly `rows` observations.

    Fill the `features` and any `masks`, run the `actor` and then the `critic` (which may read the actor's
    LSTM), and read the `distribution` and the `values`.
    """

    def __init__(
        self, policy: ActorCriticPolicy, weights: FlatWeights, rows: int, use: Use, masked: bool = False
    ) -> None:
        self.features = Features(policy, rows)
        self.masks = np.ones((rows, mask_size(policy.action_space) if masked else 0), bool)
        self.actor = Tower(weights, Signal(self.features.values), use)
        if actor_lstm := getattr(policy, "lstm_actor", None):
            self.actor.add_lstm(actor_lstm)

        self.shares_lstm = getattr(policy, "shared_lstm", False)
        self.critic = Tower(weights, Signal(self.actor.y if self.shares_lstm else self.features.values), use)
        if critic_lstm := getattr(policy, "lstm_critic", None):
            self.critic.add_lstm(critic_lstm)
        elif actor_lstm and not self.shares_lstm:
            self.critic.add_dense(policy.critic)
        self.critic.add_mlp(policy.mlp_extractor.value_net).add_dense(policy.value_net)
        self.values, self.d_values = self.critic.y.reshape(-1), self.critic.d_y.reshape(-1)

        self.actor.add_mlp(policy.mlp_extractor.policy_net).add_dense(policy.action_net)
        self.distribution = make_distribution(policy, weights, self.actor.dense[-1])
        self.layers: list[Dense | Lstm] = [
            *self.actor.lstms,
            *self.actor.dense,
            *self.critic.lstms,
            *self.critic.dense,
        ]

    def obey_masks(self, program: Program) -> None:
        if self.masks.size:
            program.call(obey_masks, self.masks, CERTAIN, self.actor.y)

    def backward(self, program: Program, d_entropy: Number, to_weights: bool = True) -> None:
        """Go back from `d_values`, the distribution's `d_log_prob`, and `d_entropy`."""
        self.critic.backward(program, to_weights)  # its arrays are the ones still in the cache
        self.distribution.backward(program, d_entropy)
        if self.masks.size:
            program.call(obey_masks, self.masks, 0.0, self.actor.d_y)
        self.actor.backward(program, to_weights)


class SteppingNetwork(Network):
    """Each row is one env's current step.

    `states` (4, layers, rows, size) are the hidden and cell states of the actor's LSTM, and then the critic's.
    """

    def __init__(
        self, policy: ActorCriticPolicy, weights: FlatWeights, rows: int, use: Use, masked: bool = False
    ) -> None:
        super().__init__(policy, weights, rows, use, masked)
        lstms = self.actor.lstms
        self.states = zeros(4, len(lstms), rows, lstms[0].y.shape[1] if lstms else 0)
        self.episode_starts = zeros(rows)
        self.env_actions = EnvActions(policy.action_space, self.distribution.actions, self.distribution.dtype)
        self._sequences = Sequences(np.arange(rows), np.array([0, rows]), 1, rows, self.episode_starts)

    def step(self, program: Program, tower: Tower) -> None:
        """Run a tower for one time step, and advance its LSTM states in place."""
        hidden, cell = self.states[:2] if tower is self.actor else self.states[2:]
        for layer in tower.lstms:
            layer.start(
                program, self._sequences, *(state.reshape(-1, state.shape[2]) for state in (hidden, cell))
            )
        tower.forward(program)
        for index, layer in enumerate(tower.lstms):
            program.copy(layer.y, hidden[index])
            program.copy(layer.c, cell[index])

    def act(self, program: Program, stream: Slot | None) -> None:
        """From the observations that were written to the distribution's `actions`. No stream gives the modes."""
        self.features.encode(program)
        self.step(program, self.actor)
        self.obey_masks(program)
        require_finite_output(program, self.distribution.choose(program, stream))
