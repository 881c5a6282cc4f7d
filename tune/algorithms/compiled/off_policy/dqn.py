"""DQN and QR-DQN on the compiled engine."""

import math
from abc import abstractmethod
from typing import Any

import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import Schedule

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import quantiles
from tune.algorithms.compiled.kernels.optimizers import blend
from tune.algorithms.compiled.kernels.temporal_difference import bootstrap
from tune.algorithms.compiled.off_policy.actors import Actor, GreedyActor
from tune.algorithms.compiled.off_policy.algorithm import CompiledOffPolicy
from tune.algorithms.compiled.off_policy.batches import Batch
from tune.algorithms.compiled.optimizer import FlatOptimizer, require_finite_loss
from tune.algorithms.compiled.program import Means, Program


class _QLearning(CompiledOffPolicy):
    loss_factor: float
    exploration_rate: float
    exploration_schedule: Schedule
    max_grad_norm: Any
    target_update_interval: int
    _n_calls: int

    @abstractmethod
    def _networks(self) -> tuple[Any, Any]:
        """The network that learns, and its target."""

    def _actor(self) -> tuple[type[Actor], Any]:
        return GreedyActor, self._networks()[0]

    def _explores_at_random(self) -> bool:
        return self.generators.numpy.random_sample() < self.exploration_rate

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            online, target = map(self._parts().weights.__getitem__, self._networks())
            blend(target.values, online.values, self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _optimizers(self) -> dict[Any, torch.optim.Optimizer]:
        return {self._networks()[0]: self.policy.optimizer}

    def _write_step(self, program: Program, batch: Batch, means: Means, *optimizers: FlatOptimizer) -> None:
        parts, (network, target_network), rows = self._parts(), self._networks(), len(batch.returns)
        online = GreedyActor(network, parts, batch.features.values, "update")
        target = GreedyActor(target_network, parts, batch.next_features.values, "target")
        values, d_values, targets = zeros(3, online.tower.y.shape[1] // online.choices, rows)
        program.require(
            target.choose(program, None),
            lambda: FloatingPointError("the target network's output holds NaN or infinity"),
        )
        program.call(quantiles.select, target.tower.y, target.actions, targets)
        program.call(bootstrap, targets, batch.returns, batch.discounts, zeros(rows), 0.0)
        online.tower.forward(program)
        program.require(
            program.call(quantiles.select, online.tower.y, batch.actions, values),
            lambda: ValueError(f"the replay buffer holds an action outside 0 to {online.choices - 1}"),
        )
        weight = self.loss_factor / targets.size
        loss = program.call(quantiles.quantile_huber, values, targets, weight, zeros(rows), d_values)
        require_finite_loss(program, loss)
        program.call(quantiles.select_backward, d_values, batch.actions, online.tower.d_y)
        online.tower.backward(program)
        optimizers[0].step(program, "max_grad_norm")
        means.add(program, loss=loss)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        limit = math.inf if self.max_grad_norm is None else self.max_grad_norm
        self._update(gradient_steps, batch_size, max_grad_norm=limit)


class CompiledDQN(_QLearning, DQN):
    """SB3's DQN, with the same arguments, maths and saved files."""

    algo = "dqn"
    loss_factor = 2.0  # the Huber loss is twice the quantile loss of the median

    def _networks(self) -> tuple[Any, Any]:
        return self.q_net, self.q_net_target


class CompiledQRDQN(_QLearning, QRDQN):
    """sb3-contrib's QR-DQN, with the same arguments, maths and saved files."""

    algo = "qrdqn"
    loss_factor = 1.0

    def _networks(self) -> tuple[Any, Any]:
        return self.quantile_net, self.quantile_net_target
