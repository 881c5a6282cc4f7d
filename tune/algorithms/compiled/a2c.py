"""A2C on the compiled engine."""

import numpy as np
from stable_baselines3 import A2C

from tune.algorithms.compiled.kernels.losses import policy_gradient
from tune.algorithms.compiled.training import CompiledTraining
from tune.algorithms.masks import TakesMasks


class CompiledA2C(CompiledTraining, TakesMasks, A2C):
    """SB3's A2C, with the same arguments, maths and saved files."""

    algo = "a2c"

    def train(self) -> None:
        batches = self._start_update()
        samples, network = batches.evaluate(np.arange(batches.size))
        distribution = network.distribution
        policy_loss = policy_gradient(
            samples,
            batches.advantages,
            distribution.log_prob,
            bool(self.normalize_advantage),
            distribution.d_log_prob,
        )
        value_loss, entropy_loss = batches.value_and_entropy_losses(samples, network, self.vf_coef)
        self._descend(network, policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss)
        self._n_updates += 1

        self._finish_update(batches)
        self.logger.record("train/policy_loss", policy_loss)
        self.logger.record("train/value_loss", value_loss)
        self.logger.record("train/entropy_loss", entropy_loss)
