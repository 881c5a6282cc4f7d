"""DQN and QR-DQN on the compiled engine."""

import math
from abc import abstractmethod
from typing import Any

from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import Schedule

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import quantiles
from tune.algorithms.compiled.kernels.temporal_difference import bootstrap
from tune.algorithms.compiled.off_policy.actors import Actor, GreedyActor
from tune.algorithms.compiled.off_policy.algorithm import CompiledOffPolicy
from tune.algorithms.compiled.off_policy.batches import Batch
from tune.algorithms.compiled.off_policy.parts import CompiledParts
from tune.algorithms.compiled.optimizer import require_finite_loss


class _Update:
    def __init__(self, parts: CompiledParts, online: Any, target: Any, rows: int) -> None:
        self.batch = batch = Batch(online, rows)
        self.online = GreedyActor(online, parts.weights[online], batch.features.values, True)
        self.target = GreedyActor(target, parts.weights[target], batch.next_features.values, True)
        n_quantiles = self.online.tower.y.shape[1] // self.online.choices
        self.values, self.d_values, self.targets = zeros(3, n_quantiles, rows)
        self._no_log_prob, self._scratch = zeros(2, rows)

    def find_gradients(self, loss_factor: float) -> float:
        batch, tower = self.batch, self.online.tower
        if not self.target.choose(None):
            raise FloatingPointError("the target network's output holds NaN or infinity")
        quantiles.select(self.target.tower.y, self.target.actions, self.targets)
        bootstrap(self.targets, batch.returns, batch.discounts, self._no_log_prob, 0.0)
        tower.forward()
        if not quantiles.select(tower.y, batch.actions, self.values):
            raise ValueError(f"the replay buffer holds an action outside 0 to {self.online.choices - 1}")
        weight = loss_factor / self.targets.size
        loss = quantiles.quantile_huber(self.values, self.targets, weight, self._scratch, self.d_values)
        require_finite_loss(loss)
        quantiles.select_backward(self.d_values, batch.actions, tower.d_y)
        tower.backward()
        return loss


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
            online, target = self._networks()
            self._parts().follow(target, online, self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _new_update(self, rows: int) -> _Update:
        return _Update(self._parts(), *self._networks(), rows)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        parts = self._parts()
        update = parts.built("update", self._new_update, batch_size)
        self._update_learning_rate(self.policy.optimizer)
        optimizer = parts.optimizer(self._networks()[0], self.policy.optimizer)
        loss = 0.0
        for _ in range(gradient_steps):
            self._draw(update.batch)
            loss += update.find_gradients(self.loss_factor)
            optimizer.step(math.inf if self.max_grad_norm is None else self.max_grad_norm)
        self._n_updates += gradient_steps
        self._log_update(loss=loss / gradient_steps)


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
