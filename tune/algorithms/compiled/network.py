"""An SB3 actor-critic policy as two towers of compiled layers."""

from typing import Any

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy

from tune.algorithms.compiled.distributions import make_distribution
from tune.algorithms.compiled.env_actions import EnvActions
from tune.algorithms.compiled.layers import Dense, Lstm, Signal
from tune.algorithms.compiled.observations import Features
from tune.algorithms.compiled.towers import Tower
from tune.algorithms.compiled.weights import FlatWeights
from tune.algorithms.masks import fixed_logits


class Network:
    """Runs a policy on batches of exactly `rows` observations.

    Write the `features`, run the `actor` and then the `critic` (which may read the actor's LSTM), and
    read the `distribution` and the `values`.
    """

    def __init__(self, policy: ActorCriticPolicy, weights: FlatWeights, rows: int, training: bool) -> None:
        self.features = Features(policy, rows)
        self.actor = Tower(weights, Signal(self.features.values), training, long_dots=True)
        if actor_lstm := getattr(policy, "lstm_actor", None):
            self.actor.add_lstm(actor_lstm)

        shared_lstm = getattr(policy, "shared_lstm", False)
        self.critic = Tower(
            weights, Signal(self.actor.y if shared_lstm else self.features.values), training, long_dots=True
        )
        if critic_lstm := getattr(policy, "lstm_critic", None):
            self.critic.add_lstm(critic_lstm)
        elif actor_lstm and not shared_lstm:
            self.critic.add_dense(policy.critic)
        self.critic.add_mlp(policy.mlp_extractor.value_net)
        self.critic.add_dense(policy.value_net)
        self.values, self.d_values = self.critic.y.reshape(-1), self.critic.d_y.reshape(-1)

        self.actor.add_mlp(policy.mlp_extractor.policy_net)
        latent = self.actor.y
        self.actor.add_dense(policy.action_net)
        self.distribution = make_distribution(policy, weights, latent, self.actor.y, self.actor.d_y)
        self.env_actions = EnvActions(policy.action_space, self.distribution.actions, self.distribution.dtype)

        self.layers: list[Dense | Lstm] = [
            *self.actor.lstms,
            *self.actor.dense,
            *self.critic.lstms,
            *self.critic.dense,
        ]
        self._fixed: np.ndarray | None = None
        self._all_rows, self._one_step = np.arange(rows), np.array([0, rows])

    def evaluate(
        self, observations: Any, actions: np.ndarray, masks: np.ndarray | None, samples: np.ndarray
    ) -> None:
        """Find the values, log-probabilities and entropies of some rows of a rollout."""
        self.features.write(observations, samples)
        self.distribution.actions[:] = actions.take(samples, 0)
        self.actor.forward()
        self.critic.forward()
        self.obey(None if masks is None else masks.take(samples, 0).astype(bool, copy=False))
        self.distribution.evaluate()

    def obey(self, masks: np.ndarray | None) -> None:
        """After the actor has run: fix the logits that the masks rule on."""
        self._fixed = None
        if masks is not None:
            self._fixed, logits = fixed_logits(masks, self.actor.y.shape[1])
            np.copyto(self.actor.y, logits, where=self._fixed)

    def backward(self, d_entropy: float, to_weights: bool = True) -> None:
        """After `evaluate`: go back from `d_values`, the distribution's `d_log_prob`, and `d_entropy`."""
        self.critic.backward(to_weights)  # its arrays are the ones still in the cache
        self.distribution.backward(d_entropy)
        if self._fixed is not None:
            np.copyto(self.actor.d_y, 0, where=self._fixed)
        self.actor.backward(to_weights)

    def step(self, tower: Tower, hidden: np.ndarray, cell: np.ndarray, episode_starts: np.ndarray) -> None:
        """Run a tower for one time step, and advance its LSTM state (layers, rows, size) in place."""
        by_row = hidden.swapaxes(0, 1), cell.swapaxes(0, 1)
        for layer in tower.lstms:
            layer.start(*by_row, episode_starts, self._all_rows, self._one_step)
        tower.forward()
        for index, layer in enumerate(tower.lstms):
            hidden[index], cell[index] = layer.y, layer.c
