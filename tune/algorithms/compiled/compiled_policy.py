"""The compiled form of one SB3 policy."""

from typing import Any, Literal

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy

from tune.algorithms.compiled.families import warm_up
from tune.algorithms.compiled.network import Network
from tune.algorithms.compiled.observations import batch_size_of
from tune.algorithms.compiled.weights import FlatWeights
from tune.algorithms.masks import as_masks

# Each use has its own arrays, so a callback that predicts cannot disturb a rollout.
Use = Literal["rollout", "bootstrap", "predict", "update"]
_NETWORKS_KEPT = 64


class CompiledPolicy:
    """Shares the policy's weights, and keeps a `Network` for each use and batch size."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        warm_up("ppo_lstm" if hasattr(policy, "lstm_actor") else "ppo")
        self.policy = policy
        self.weights = FlatWeights(policy.parameters())
        self._networks: dict[tuple[Use, int], Network] = {}

    def network(self, use: Use, rows: int) -> Network:
        network = self._networks.get((use, rows))
        if network is None:
            if len(self._networks) >= _NETWORKS_KEPT:
                self._networks.clear()
            network = self._networks[use, rows] = Network(self.policy, self.weights, rows, use == "update")
        return network

    def predict(
        self,
        observation: Any,
        state: Any,
        episode_start: Any,
        deterministic: bool,
        masks: Any,
        random: np.random.RandomState,
    ) -> tuple[np.ndarray, Any]:
        """SB3's `predict`."""
        count = batch_size_of(observation, self.policy.observation_space)
        rows = 1 if count is None else count
        network = self.network("predict", rows)
        network.features.write(observation)
        if lstms := network.actor.lstms:
            state = _own_state(state, (len(lstms), *lstms[0].y.shape))
            starts = np.zeros(rows, np.float32)
            if episode_start is not None:
                starts[:] = episode_start
            network.step(network.actor, state[0], state[1], starts)
        else:
            network.actor.forward()
        network.obey(None if masks is None else as_masks(masks, self.policy.action_space, rows))
        distribution = network.distribution
        distribution.choose(distribution.no_noise if deterministic else distribution.noise(random))
        actions = network.env_actions.make(self.policy.squash_output)
        return actions.squeeze(0) if count is None else actions, state


def _own_state(state: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the caller's LSTM state, to be advanced in place."""
    if state is None:
        return np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    hidden, cell = np.array(state[0], np.float32), np.array(state[1], np.float32)
    if hidden.shape != shape or cell.shape != shape:
        raise ValueError(f"expected LSTM states of shape {shape}, not {hidden.shape} and {cell.shape}")
    return hidden, cell
