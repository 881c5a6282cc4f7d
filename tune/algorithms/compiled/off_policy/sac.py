"""SAC and TQC on the compiled engine."""

from typing import Any

import numpy as np
import torch
from sb3_contrib import TQC
from stable_baselines3 import SAC

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.kernels import squashed
from tune.algorithms.compiled.kernels.matrix import transpose
from tune.algorithms.compiled.kernels.programs import affine, times_due
from tune.algorithms.compiled.kernels.quantiles import quantile_huber, sort_columns
from tune.algorithms.compiled.kernels.temporal_difference import bootstrap, smallest, squared_error
from tune.algorithms.compiled.off_policy.actors import GaussianActor, StateDependentActor
from tune.algorithms.compiled.off_policy.algorithm import CompiledOffPolicy
from tune.algorithms.compiled.off_policy.batches import Batch
from tune.algorithms.compiled.off_policy.critics import Critics
from tune.algorithms.compiled.optimizer import FlatOptimizer, require_finite_loss
from tune.algorithms.compiled.program import Means, Number, Program


class _SoftActorCritic(CompiledOffPolicy):
    """Its last three methods are SAC's, which trusts the lowest of its critics."""

    actor: Any
    critic: Any
    critic_target: Any
    ent_coef_optimizer: Any
    ent_coef_tensor: torch.Tensor
    log_ent_coef: Any
    target_entropy: Any
    target_update_interval: int

    def _actor(self) -> tuple[type[GaussianActor], Any]:
        return StateDependentActor if self.actor.use_sde else GaussianActor, self.actor

    def _loose_tensors(self) -> list[torch.Tensor]:
        return [] if self.ent_coef_optimizer is None else [self.log_ent_coef]

    def _optimizers(self) -> dict[Any, torch.optim.Optimizer]:
        optimizers = {self.actor: self.actor.optimizer, self.critic: self.critic.optimizer}
        if self.ent_coef_optimizer is not None:
            optimizers[self.log_ent_coef] = self.ent_coef_optimizer
        return optimizers

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self._update(
            gradient_steps,
            batch_size,
            getattr(self, "top_quantiles_to_drop_per_net", None),
            ent_coef=self.ent_coef_tensor.item() if self.ent_coef_optimizer is None else 0.0,
            target_entropy=self.target_entropy,
            target_update_interval=self.target_update_interval,
        )

    def _write_step(self, program: Program, batch: Batch, means: Means, *optimizers: FlatOptimizer) -> None:
        parts, (kind, module), rows = self._parts(), self._actor(), len(batch.returns)
        actor_optimizer, critic_optimizer, *ent_coef_optimizer = optimizers
        features, next_features = batch.features.values, batch.next_features.values
        actor, next_actor = (
            kind(module, parts, features, "update"),
            kind(module, parts, next_features, "target"),
        )
        critics = Critics(self.critic.q_networks, parts.towers(self.critic, "update"), rows)
        critic_targets = Critics(
            self.critic_target.q_networks, parts.towers(self.critic_target, "target"), rows
        )
        ent_coef: Number = "ent_coef"
        if ent_coef_optimizer:
            log_ent_coef = parts.weights[self.log_ent_coef]
            ent_coef = program.call(squashed.entropy_coefficient, log_ent_coef.values)
        noise = actor.draw_noise(program, parts.stream)

        next_actor.sample(program, next_actor.draw_noise(program, parts.stream, noise))
        critic_targets.forward(program, next_features, next_actor.actions)
        targets = self._next_values(program, critic_targets)
        program.call(bootstrap, targets, batch.returns, batch.discounts, next_actor.log_prob, ent_coef)
        critics.forward(program, features, batch.actions)
        critic_loss = self._critic_loss(program, critics, targets)
        require_finite_loss(program, critic_loss)
        critics.backward(program)
        critic_optimizer.step(program)

        log_prob = actor.sample(program, noise)
        critics.forward(program, features, actor.actions)
        minus_value = program.call(affine, -1.0, self._value_of_actions(program, critics), 0.0)
        actor_loss = program.call(affine, ent_coef, log_prob, minus_value)
        require_finite_loss(program, actor_loss)
        critics.backward_to_actions(program, actor.d_actions)
        actor.backward(program, program.call(affine, ent_coef, 1 / rows, 0.0))
        actor_optimizer.step(program)
        means.add(program, ent_coef=ent_coef, actor_loss=actor_loss, critic_loss=critic_loss)

        if ent_coef_optimizer:
            given = log_ent_coef.values, log_prob, "target_entropy", log_ent_coef.gradients
            means.add(program, ent_coef_loss=program.call(squashed.entropy_coefficient_loss, *given))
            ent_coef_optimizer[0].step(program)
        with program.repeat(program.call(times_due, program.turn, 0, "target_update_interval")) as due:
            parts.follow(due, self.critic_target, self.critic)

    def _next_values(self, program: Program, critics: Critics) -> np.ndarray:
        """Returns them as (estimates, rows)."""
        least = zeros(1, critics.values.shape[1])
        program.call(smallest, critics.values, least, EMPTY)
        return least

    def _critic_loss(self, program: Program, critics: Critics, targets: np.ndarray) -> Number:
        return program.call(squared_error, critics.values, targets, 0.5, critics.d_values)

    def _value_of_actions(self, program: Program, critics: Critics) -> Number:
        """The mean value, leaving the gradient for minus that."""
        return program.call(smallest, critics.values, zeros(critics.values.shape[1]), critics.d_values)


class CompiledSAC(_SoftActorCritic, SAC):
    """SB3's SAC, with the same arguments, maths and saved files."""

    algo = "sac"


class CompiledTQC(_SoftActorCritic, TQC):
    """sb3-contrib's TQC, with the same arguments, maths and saved files.

    TQC (arXiv:2005.04269) pools its critics' quantiles, and drops the highest from the targets.
    """

    algo = "tqc"

    def _next_values(self, program: Program, critics: Critics) -> np.ndarray:
        (n_critics, rows, n_quantiles), dropped = critics.outputs.shape, self.top_quantiles_to_drop_per_net
        if dropped >= n_quantiles:
            raise ValueError(f"top_quantiles_to_drop_per_net={dropped} leaves no quantile")
        pooled = zeros(n_critics * n_quantiles, rows)
        for outputs, part in zip(critics.outputs, np.split(pooled, n_critics), strict=True):
            program.call(transpose, outputs, part)
        program.call(sort_columns, pooled)
        return pooled[: n_critics * (n_quantiles - dropped)]

    def _critic_loss(self, program: Program, critics: Critics, targets: np.ndarray) -> Number:
        loss, weight = 0.0, 1 / (critics.outputs.size * len(targets))
        values, d_values = zeros(2, *critics.outputs[0].T.shape)
        for outputs, d_outputs in zip(critics.outputs, critics.d_outputs, strict=True):
            program.call(transpose, outputs, values)
            own = program.call(quantile_huber, values, targets, weight, zeros(len(outputs)), d_values)
            loss = program.call(affine, 1.0, own, loss)
            program.call(transpose, d_values, d_outputs)
        return loss

    def _value_of_actions(self, program: Program, critics: Critics) -> Number:
        program.copy(np.full_like(critics.d_outputs, -1 / critics.outputs.size), critics.d_outputs)
        return program.call(squashed.average, critics.outputs)
