"""The compiled form of one SB3 policy."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy

from tune.algorithms.compiled.families import warm_up
from tune.algorithms.compiled.minibatches import Rollout, layout_of
from tune.algorithms.compiled.network import SteppingNetwork
from tune.algorithms.compiled.observations import batch_size_of
from tune.algorithms.compiled.program import Kept, Program, Slot
from tune.algorithms.compiled.weights import FlatWeights
from tune.algorithms.masks import as_masks


class CompiledPolicy:
    """Shares the policy's weights, and keeps its programs. Bind `stream` to the model's generators."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        warm_up("ppo_lstm" if hasattr(policy, "lstm_actor") else "ppo")
        self.policy = policy
        self.weights = FlatWeights(policy.parameters())
        self.stream = Slot((5,), np.int64)
        self.kept = Kept()
        self._rollouts, self._predictors = Kept(1), Kept()

    def rollout(self, buffer: RolloutBuffer) -> Rollout:
        rollout = self._rollouts.get(layout_of(buffer), Rollout, self.policy, self.weights, buffer)
        rollout.bind(buffer)
        return rollout

    def full_rollout(self, buffer: RolloutBuffer) -> Rollout:
        if not buffer.full:
            raise ValueError("the rollout buffer must be full before an update")
        return self.rollout(buffer)

    def _predictor(self, rows: int, deterministic: bool, masked: bool) -> tuple[SteppingNetwork, Program]:
        network, program = SteppingNetwork(self.policy, self.weights, rows, "predict", masked), Program()
        network.act(program, None if deterministic else self.stream)
        return network, program

    def predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, masks: Any
    ) -> tuple[np.ndarray, Any]:
        """SB3's `predict`."""
        count = batch_size_of(observation, self.policy.observation_space)
        rows = 1 if count is None else count
        key = rows, bool(deterministic), masks is not None
        network, program = self._predictors.get(key, self._predictor, *key)
        network.features.write(observation)
        if masks is not None:
            network.masks[:] = as_masks(masks, self.policy.action_space, rows)
        if network.distribution.matrices and not deterministic:
            network.distribution.matrices.adopt()
        if network.actor.lstms:
            _load_state(network, state, episode_start)
        program.run()
        if network.actor.lstms:
            state = network.states[0].copy(), network.states[1].copy()
        actions = network.env_actions.make(self.policy.squash_output)
        return actions.squeeze(0) if count is None else actions, state


def _load_state(network: SteppingNetwork, state: Any, episode_start: Any) -> None:
    shape = network.states.shape[1:]
    if state is not None and not np.shape(state[0]) == np.shape(state[1]) == shape:
        given = f"{np.shape(state[0])} and {np.shape(state[1])}"
        raise ValueError(f"expected LSTM states of shape {shape}, not {given}")
    network.states[0], network.states[1] = (0, 0) if state is None else state
    network.episode_starts[:] = 0 if episode_start is None else episode_start
