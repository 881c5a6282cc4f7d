"""What the compiled updates of PPO and A2C share."""

import math
from typing import ClassVar

import numpy as np

from tune.algorithms.compiled.coverage import require_covered
from tune.algorithms.compiled.kernels.advantages import explained_variance
from tune.algorithms.compiled.kernels.optimizers import norm
from tune.algorithms.compiled.minibatches import Minibatches
from tune.algorithms.compiled.network import Network
from tune.algorithms.compiled.optimizer import FlatOptimizer, require_finite_loss
from tune.algorithms.compiled.rollouts import CompiledRollouts


class CompiledTraining(CompiledRollouts):
    """Minibatches are looped over in Python, so signal handlers run between any two kernels."""

    algo: ClassVar[str]
    _flat_optimizer: FlatOptimizer | None = None

    def _setup_model(self) -> None:
        require_covered(self.algo, self)
        super()._setup_model()
        self._compiled_policy()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_flat_optimizer"]

    def _start_update(self) -> Minibatches:
        compiled, optimizer = self._compiled_policy(), self.policy.optimizer
        compiled.weights.require_trainable()
        self._update_learning_rate(optimizer)
        if self._flat_optimizer is None or not self._flat_optimizer.serves(optimizer, compiled.weights):
            self._flat_optimizer = FlatOptimizer(optimizer, compiled.weights)
        return Minibatches(compiled, self.rollout_buffer)

    def _descend(self, network: Network, loss: float) -> None:
        """Backpropagate from the gradients that the loss kernels left, and take an optimiser step."""
        require_finite_loss(loss)
        network.backward(-self.ent_coef / len(network.values))
        assert self._flat_optimizer is not None
        self._flat_optimizer.step(self.max_grad_norm)

    def _finish_update(self, batches: Minibatches) -> None:
        assert self._compiled is not None
        weights = self._compiled.weights
        if not math.isfinite(norm(weights.values)):
            raise FloatingPointError("the weights hold NaN or infinity")
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/explained_variance", explained_variance(batches.values, batches.returns))
        if hasattr(self.policy, "log_std"):
            self.logger.record("train/std", float(np.exp(weights.value(self.policy.log_std)).mean()))
