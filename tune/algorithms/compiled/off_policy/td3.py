"""TD3 and DDPG on the compiled engine."""

from typing import Any

import torch
from stable_baselines3 import DDPG, TD3

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.distributions import drawn
from tune.algorithms.compiled.kernels import draws
from tune.algorithms.compiled.kernels.programs import affine, times_due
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
from tune.algorithms.compiled.optimizer import FlatOptimizer, require_finite_loss
from tune.algorithms.compiled.program import Means, Number, Program


class CompiledTD3(CompiledOffPolicy, TD3):
    """SB3's TD3, with the same arguments, maths and saved files."""

    algo = "td3"

    def _actor(self) -> tuple[type[Actor], Any]:
        return DeterministicActor, self.actor

    def _optimizers(self) -> dict[Any, torch.optim.Optimizer]:
        return {self.actor: self.actor.optimizer, self.critic: self.critic.optimizer}

    def _write_step(self, program: Program, batch: Batch, means: Means, *optimizers: FlatOptimizer) -> None:
        parts, (actor_optimizer, critic_optimizer) = self._parts(), optimizers
        means.add(program, critic_loss=self._critic_gradients(program, batch))
        critic_optimizer.step(program)
        with program.repeat(program.call(times_due, program.turn, "next_update", "policy_delay")) as delayed:
            means.add(delayed, actor_loss=self._actor_gradients(delayed, batch))
            actor_optimizer.step(delayed)
            parts.follow(delayed, self.critic_target, self.critic)
            parts.follow(delayed, self.actor_target, self.actor)

    def _critic_gradients(self, program: Program, batch: Batch) -> Number:
        parts, rows, next_features = self._parts(), len(batch.returns), batch.next_features.values
        actor = DeterministicActor(self.actor_target, parts, next_features, "target")
        critics = Critics(self.critic.q_networks, parts.towers(self.critic, "update"), rows)
        critic_targets = Critics(
            self.critic_target.q_networks, parts.towers(self.critic_target, "target"), rows
        )
        actor.tower.forward(program)
        if self.target_noise_clip:
            noise = drawn(program, draws.normal, parts.stream, actor.actions.shape)
            program.call(smooth_actions, actor.actions, noise, "target_policy_noise", "target_noise_clip")
        critic_targets.forward(program, next_features, actor.actions)
        targets = zeros(1, rows)
        program.call(smallest, critic_targets.values, targets, EMPTY)
        program.call(bootstrap, targets, batch.returns, batch.discounts, zeros(rows), 0.0)
        critics.forward(program, batch.features.values, batch.actions)
        loss = program.call(squared_error, critics.values, targets, 1.0, critics.d_values)
        require_finite_loss(program, loss)
        critics.backward(program)
        return loss

    def _actor_gradients(self, program: Program, batch: Batch) -> Number:
        parts, rows, features = self._parts(), len(batch.returns), batch.features.values
        actor = DeterministicActor(self.actor, parts, features, "update")
        critic = Critics(self.critic.q_networks[:1], parts.towers(self.critic, "update"), rows)
        actor.tower.forward(program)
        critic.forward(program, features, actor.actions)
        loss = program.call(
            affine, -1.0, program.call(smallest, critic.values, zeros(rows), critic.d_values), 0.0
        )
        require_finite_loss(program, loss)
        critic.backward_to_actions(program, actor.d_actions)
        actor.tower.backward(program)
        return loss

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._update(
            gradient_steps,
            batch_size,
            bool(self.target_noise_clip),
            next_update=self._n_updates + 1,
            policy_delay=self.policy_delay,
            target_policy_noise=self.target_policy_noise,
            target_noise_clip=self.target_noise_clip,
        )


class CompiledDDPG(CompiledTD3, DDPG):
    """SB3's DDPG, with the same arguments, maths and saved files."""

    algo = "ddpg"
