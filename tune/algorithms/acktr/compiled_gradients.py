"""ACKTR's two passes back through the network, as one program."""

import numpy as np

from tune.algorithms.acktr.compiled_kfac import CompiledKFAC
from tune.algorithms.acktr.losses import ActorCriticLosses
from tune.algorithms.compiled.a2c import backpropagate_a2c_loss
from tune.algorithms.compiled.minibatches import Rollout
from tune.algorithms.compiled.program import Means, Program


class CompiledGradients:
    """Those of `fisher_loss` go into the curvature, and then those of A2C's loss are left on the weights."""

    def __init__(self, rollout: Rollout, kfac: CompiledKFAC) -> None:
        self._kfac, self._env_by_env = kfac, rollout.env_by_env
        self._d_values = np.zeros(rollout.size, np.float32)
        self._program = program = Program()
        self._means = Means(program)
        _, network, samples = batch = rollout.evaluate(program, rollout.env_by_env)
        with program.repeat("is_warm") as fisher:
            # Going back uses up an LSTM's gates, which the second pass needs too.
            gates = [
                (lstm.gates, lstm.gates.copy()) for lstm in (*network.actor.lstms, *network.critic.lstms)
            ]
            for used, kept in gates:
                fisher.copy(used, kept)
            fisher.copy(np.full(rollout.size, 1 / rollout.size, np.float32), network.distribution.d_log_prob)
            fisher.gather(self._d_values, samples, network.d_values)
            network.backward(fisher, 0.0, to_weights=False)
            kfac.update_curvature(fisher, network.layers)
            for used, kept in gates:
                fisher.copy(kept, used)
        backpropagate_a2c_loss(rollout, batch, self._means, False)

    def find(self, d_values: np.ndarray, vf_coef: float, ent_coef: float) -> ActorCriticLosses:
        """`d_values` is the Fisher loss's gradient for the values, env by env."""
        self._d_values[self._env_by_env] = d_values
        optimizer = self._kfac.optimizer
        self._program.run(
            is_warm=not optimizer.is_cold,
            averaging_weight=optimizer.averaging_weight if not optimizer.is_cold else 0.0,
            vf_coef=vf_coef,
            ent_coef=ent_coef,
        )
        return ActorCriticLosses(**self._means.read())
