"""SAC and TQC on the compiled engine."""

import math
from typing import Any

import numpy as np
import torch
from sb3_contrib import TQC
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import RolloutReturn

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.kernels.matrix import transpose
from tune.algorithms.compiled.kernels.quantiles import quantile_huber
from tune.algorithms.compiled.kernels.temporal_difference import bootstrap, smallest, squared_error
from tune.algorithms.compiled.off_policy.actors import GaussianActor, StateDependentActor
from tune.algorithms.compiled.off_policy.algorithm import CompiledOffPolicy
from tune.algorithms.compiled.off_policy.batches import Batch
from tune.algorithms.compiled.off_policy.critics import Critics
from tune.algorithms.compiled.optimizer import require_finite_loss
from tune.algorithms.overriding import replaced


class _Update:
    """SAC trusts the lowest of its critics."""

    def __init__(self, model: Any, rows: int) -> None:
        weights, (kind, actor) = model._parts().weights, model._actor()
        self.model, self.batch = model, Batch(actor, rows)
        self.actor: GaussianActor = kind(actor, weights[actor], self.batch.features.values, True)
        self.next_actor: GaussianActor = kind(actor, weights[actor], self.batch.next_features.values, True)
        self.critics, self.critic_targets = (
            Critics(network.q_networks, weights[network], rows)
            for network in (model.critic, model.critic_target)
        )
        self._scratch = zeros(rows)

    def find_critic_gradients(self, noise: np.ndarray, ent_coef: float) -> float:
        batch, next_actor = self.batch, self.next_actor
        next_actor.sample(noise)
        self.critic_targets.forward(batch.next_features.values, next_actor.actions)
        targets = self._next_values()
        bootstrap(targets, batch.returns, batch.discounts, next_actor.log_prob, ent_coef)
        self.critics.forward(batch.features.values, batch.actions)
        loss = self._critic_loss(targets)
        require_finite_loss(loss)
        self.critics.backward()
        return loss

    def find_actor_gradients(self, noise: np.ndarray, ent_coef: float) -> tuple[float, float]:
        """Returns the loss and the mean log-probability."""
        actor = self.actor
        log_prob = actor.sample(noise)
        self.critics.forward(self.batch.features.values, actor.actions)
        loss = ent_coef * log_prob - self._value_of_actions()
        require_finite_loss(loss)
        self.critics.backward_to_actions(actor.d_actions)
        actor.backward(ent_coef / len(actor.actions))
        return loss, log_prob

    def _next_values(self) -> np.ndarray:
        smallest(self.critic_targets.values, self._scratch, EMPTY)
        return self._scratch[None]

    def _critic_loss(self, targets: np.ndarray) -> float:
        return squared_error(self.critics.values, targets[0], 0.5, self.critics.d_values)

    def _value_of_actions(self) -> float:
        """The mean value, leaving the gradient for minus that."""
        return smallest(self.critics.values, self._scratch, self.critics.d_values)


class _TruncatedUpdate(_Update):
    """TQC (arXiv:2005.04269) pools its critics' quantiles, and drops the highest from the targets."""

    def __init__(self, model: Any, rows: int) -> None:
        super().__init__(model, rows)
        n_critics, _, n_quantiles = self.critics.outputs.shape
        self._sorted = zeros(n_critics * n_quantiles, rows)
        self._values, self._d_values = zeros(2, n_quantiles, rows)

    def _next_values(self) -> np.ndarray:
        pooled = np.concatenate(self.critic_targets.outputs, axis=1)
        pooled.sort()
        transpose(pooled, self._sorted)
        dropped = self.model.top_quantiles_to_drop_per_net
        kept = self._sorted[: len(self._sorted) - dropped * len(self.critics.outputs)]
        if not len(kept):
            raise ValueError(f"top_quantiles_to_drop_per_net={dropped} leaves no quantile")
        return kept

    def _critic_loss(self, targets: np.ndarray) -> float:
        loss, weight = 0.0, 1 / (self.critics.outputs.size * len(targets))
        for outputs, d_outputs in zip(self.critics.outputs, self.critics.d_outputs, strict=True):
            transpose(outputs, self._values)
            loss += quantile_huber(self._values, targets, weight, self._scratch, self._d_values)
            transpose(self._d_values, d_outputs)
        return loss

    def _value_of_actions(self) -> float:
        outputs = self.critics.outputs
        self.critics.d_outputs.fill(-1 / outputs.size)
        return float(outputs.sum()) / outputs.size


class _SoftActorCritic(CompiledOffPolicy):
    update_class: type[_Update]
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

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        if not self.use_sde:
            return super().collect_rollouts(*args, **kwargs)
        with replaced(self.actor, "reset_noise", self._reset_noise):
            return super().collect_rollouts(*args, **kwargs)

    def _reset_noise(self, batch_size: int = 1) -> None:
        actor: Any = self._rollout_acting(batch_size).actor
        actor.matrices.follow_weights()
        actor.matrices.redraw(self.generators.numpy, batch_size)

    def _new_update(self, rows: int) -> _Update:
        return self.update_class(self, rows)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        parts, random = self._parts(), self.generators.numpy
        update = parts.built("update", self._new_update, batch_size)
        learns_ent_coef = self.ent_coef_optimizer is not None
        optimizers = [self.actor.optimizer, self.critic.optimizer]
        self._update_learning_rate([*optimizers, self.ent_coef_optimizer] if learns_ent_coef else optimizers)
        actor_optimizer = parts.optimizer(self.actor, self.actor.optimizer)
        critic_optimizer = parts.optimizer(self.critic, self.critic.optimizer)
        ent_coefs = critic_losses = actor_losses = ent_coef_losses = 0.0

        for gradient_step in range(gradient_steps):
            self._draw(update.batch)
            noise = update.actor.draw_noise(random)
            ent_coef = math.exp(self.log_ent_coef.item()) if learns_ent_coef else self.ent_coef_tensor.item()
            ent_coefs += ent_coef
            critic_losses += update.find_critic_gradients(update.actor.draw_noise(random, noise), ent_coef)
            critic_optimizer.step()
            actor_loss, log_prob = update.find_actor_gradients(noise, ent_coef)
            actor_losses += actor_loss
            actor_optimizer.step()
            if learns_ent_coef:
                ent_coef_losses += self._step_ent_coef(log_prob)
            if gradient_step % self.target_update_interval == 0:
                parts.follow(self.critic_target, self.critic, self.tau)

        self._n_updates += gradient_steps
        self._log_update(
            ent_coef=ent_coefs / gradient_steps,
            actor_loss=actor_losses / gradient_steps,
            critic_loss=critic_losses / gradient_steps,
        )
        if learns_ent_coef:
            self.logger.record("train/ent_coef_loss", ent_coef_losses / gradient_steps)

    def _step_ent_coef(self, log_prob: float) -> float:
        """Descend loss = -log(ent_coef) (log_prob + target entropy), and return that."""
        assert self._compiled is not None
        weights = self._compiled.weights[self.log_ent_coef]
        weights.gradients[0] = gradient = -(log_prob + float(self.target_entropy))
        loss = weights.values.item(0) * gradient
        self._compiled.optimizer(self.log_ent_coef, self.ent_coef_optimizer).step()
        return loss


class CompiledSAC(_SoftActorCritic, SAC):
    """SB3's SAC, with the same arguments, maths and saved files."""

    algo = "sac"
    update_class = _Update


class CompiledTQC(_SoftActorCritic, TQC):
    """sb3-contrib's TQC, with the same arguments, maths and saved files."""

    algo = "tqc"
    update_class = _TruncatedUpdate
