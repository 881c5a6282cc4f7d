"""TD3 and DDPG on the compiled engine."""

from typing import Any

from stable_baselines3 import DDPG, TD3

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.kernels.temporal_difference import (
    bootstrap,
    smallest,
    smooth_actions,
    squared_error,
)
from tune.algorithms.compiled.off_policy.actors import Actor, DeterministicActor
from tune.algorithms.compiled.off_policy.algorithm import CompiledOffPolicy
from tune.algorithms.compiled.off_policy.batches import Batch
from tune.algorithms.compiled.off_policy.critics import Critics
from tune.algorithms.compiled.optimizer import require_finite_loss


class _Update:
    def __init__(self, model: "CompiledTD3", rows: int) -> None:
        weights = model._parts().weights
        self.model, self.batch = model, Batch(model.actor, rows)
        self.actor, self.actor_target = (
            DeterministicActor(network, weights[network], features.values, True)
            for network, features in [
                (model.actor, self.batch.features),
                (model.actor_target, self.batch.next_features),
            ]
        )
        self.critics, self.critic_targets = (
            Critics(network.q_networks, weights[network], rows)
            for network in (model.critic, model.critic_target)
        )
        self.first_critic = Critics(model.critic.q_networks[:1], weights[model.critic], rows)
        self._targets, self._no_log_prob, self._scratch = zeros(3, rows)

    def find_critic_gradients(self) -> float:
        model, batch, critics = self.model, self.batch, self.critics
        self.actor_target.tower.forward()
        next_actions = self.actor_target.actions
        if model.target_noise_clip:
            noise = model.generators.numpy.standard_normal(next_actions.shape)
            smooth_actions(next_actions, noise, model.target_policy_noise, model.target_noise_clip)
        self.critic_targets.forward(batch.next_features.values, next_actions)
        smallest(self.critic_targets.values, self._targets, EMPTY)
        bootstrap(self._targets[None], batch.returns, batch.discounts, self._no_log_prob, 0.0)
        critics.forward(batch.features.values, batch.actions)
        loss = squared_error(critics.values, self._targets, 1.0, critics.d_values)
        require_finite_loss(loss)
        critics.backward()
        return loss

    def find_actor_gradients(self) -> float:
        actor, critics = self.actor, self.first_critic
        actor.tower.forward()
        critics.forward(self.batch.features.values, actor.actions)
        loss = -smallest(critics.values, self._scratch, critics.d_values)
        require_finite_loss(loss)
        critics.backward_to_actions(actor.d_actions)
        actor.tower.backward()
        return loss


class CompiledTD3(CompiledOffPolicy, TD3):
    """SB3's TD3, with the same arguments, maths and saved files."""

    algo = "td3"

    def _actor(self) -> tuple[type[Actor], Any]:
        return DeterministicActor, self.actor

    def _new_update(self, rows: int) -> _Update:
        return _Update(self, rows)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        parts = self._parts()
        update = parts.built("update", self._new_update, batch_size)
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        critic_optimizer = parts.optimizer(self.critic, self.critic.optimizer)
        critic_loss, actor_losses = 0.0, []
        for _ in range(gradient_steps):
            self._n_updates += 1
            self._draw(update.batch)
            critic_loss += update.find_critic_gradients()
            critic_optimizer.step()
            if self._n_updates % self.policy_delay == 0:
                actor_losses.append(update.find_actor_gradients())
                parts.optimizer(self.actor, self.actor.optimizer).step()
                parts.follow(self.critic_target, self.critic, self.tau)
                parts.follow(self.actor_target, self.actor, self.tau)
        self._log_update(critic_loss=critic_loss / gradient_steps)
        if actor_losses:
            self.logger.record("train/actor_loss", sum(actor_losses) / len(actor_losses))


class CompiledDDPG(CompiledTD3, DDPG):
    """SB3's DDPG, with the same arguments, maths and saved files."""

    algo = "ddpg"
