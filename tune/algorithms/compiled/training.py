"""What the compiled updates of PPO and A2C share."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from typing import ClassVar

import numpy as np

from tune.algorithms.compiled.coverage import require_covered
from tune.algorithms.compiled.kernels.advantages import explained_variance
from tune.algorithms.compiled.kernels.optimizers import norm
from tune.algorithms.compiled.minibatches import Rollout
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.program import Means, Program
from tune.algorithms.compiled.rollouts import CompiledRollouts


class UpdateStopped(Exception):
    """Raised in a program, to end the update early and keep the steps taken so far."""


class CompiledTraining(CompiledRollouts):
    """An update is one run of the program that `_write_update` wrote."""

    algo: ClassVar[str]
    normalize_advantage: bool
    _flat_optimizer: FlatOptimizer | None = None

    @abstractmethod
    def _write_update(
        self, program: Program, means: Means, rollout: Rollout, optimizer: FlatOptimizer
    ) -> None:
        """Add the steps of a whole update. The `means` are logged."""

    def _setup_model(self) -> None:
        require_covered(self.algo, self)
        super()._setup_model()
        self._compiled_policy()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_flat_optimizer"]

    def _new_update(self, rollout: Rollout, optimizer: FlatOptimizer) -> tuple[Program, Means]:
        program = Program()
        means = Means(program)
        self._write_update(program, means, rollout, optimizer)
        return program, means

    def _update(self, shape: Hashable = None, **settings: float) -> dict[str, float]:
        """Run an update, and return its means. `shape` is whatever else decides the program's steps."""
        compiled, optimizer, buffer = self._compiled_policy(), self.policy.optimizer, self.rollout_buffer
        weights = compiled.weights
        weights.require_trainable()
        self._update_learning_rate(optimizer)
        if self._flat_optimizer is None or not self._flat_optimizer.serves(optimizer, weights):
            self._flat_optimizer = FlatOptimizer(optimizer, weights)
        self._flat_optimizer.read_settings()
        rollout = compiled.full_rollout(buffer)
        parts = rollout, self._flat_optimizer
        program, means = rollout.kept.get((*parts, shape), self._new_update, *parts)
        with suppress(UpdateStopped):
            program.run(
                normalize_advantage=bool(self.normalize_advantage),
                ent_coef=self.ent_coef,
                vf_coef=self.vf_coef,
                max_grad_norm=self.max_grad_norm,
                **settings,
            )
        logs = means.read()
        if not math.isfinite(norm(weights.values)):
            raise FloatingPointError("the weights hold NaN or infinity")
        logs["explained_variance"] = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        if hasattr(self.policy, "log_std"):
            logs["std"] = float(np.exp(weights.value(self.policy.log_std)).mean())
        return logs

    def _log_update(self, logs: dict[str, float]) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in logs.items():
            self.logger.record("train/" + name, value)
