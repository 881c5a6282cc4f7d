"""A2C on the compiled engine."""

import math

import numpy as np
from stable_baselines3 import A2C

from tune.algorithms.compiled.kernels.losses import policy_gradient
from tune.algorithms.compiled.minibatches import Minibatch, Rollout, backpropagate
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.program import Means, Number, Program
from tune.algorithms.compiled.training import CompiledTraining
from tune.algorithms.masks import TakesMasks


class CompiledA2C(CompiledTraining, TakesMasks, A2C):
    """SB3's A2C, with the same arguments, maths and saved files."""

    algo = "a2c"

    def _write_update(
        self, program: Program, means: Means, rollout: Rollout, optimizer: FlatOptimizer
    ) -> None:
        batch = rollout.evaluate(program, np.arange(rollout.size))
        backpropagate_a2c_loss(rollout, batch, means, "normalize_advantage")
        optimizer.step(program, "max_grad_norm")

    def train(self) -> None:
        logs = self._update()
        self._n_updates += 1
        self._log_update(logs)


def backpropagate_a2c_loss(rollout: Rollout, batch: Minibatch, means: Means, normalize: Number) -> None:
    program, distribution = batch.program, batch.network.distribution
    given = batch.samples, rollout.advantages, distribution.log_prob, normalize
    policy_loss = program.call(policy_gradient, *given, distribution.d_log_prob)
    losses = rollout.add_losses(batch, policy_loss, math.inf)
    backpropagate(batch, losses.pop("loss"))
    means.add(program, policy_loss=policy_loss, **losses)
