"""The networks that choose actions, for a fixed number of rows of features."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.random import RandomState

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.distributions import Distribution, ExplorationMatrices, StateDependentGaussian
from tune.algorithms.compiled.kernels import gaussian, quantiles, squashed
from tune.algorithms.compiled.kernels.optimizers import norm
from tune.algorithms.compiled.layers import Signal
from tune.algorithms.compiled.towers import Passes, Tower
from tune.algorithms.compiled.weights import FlatWeights


class Actor(ABC):
    """Fills `actions` (rows, dims), as the replay buffer holds them: a choice, or numbers from -1 to 1."""

    actions: np.ndarray

    @abstractmethod
    def __init__(self, module: Any, weights: FlatWeights, features: np.ndarray, training: bool) -> None: ...

    @abstractmethod
    def choose(self, random: RandomState | None) -> bool:
        """Sample the actions, or with no generator take the modes. Returns whether all were finite."""


class GreedyActor(Actor):
    """The Q-network of DQN or QR-DQN."""

    def __init__(self, module: Any, weights: FlatWeights, features: np.ndarray, training: bool) -> None:
        mlp = module.q_net if hasattr(module, "q_net") else module.quantile_net
        self.tower = Tower(weights, Signal(features), training).add_mlp(mlp)
        self.choices = int(module.action_space.n)
        self.actions = zeros(len(features), 1)

    def choose(self, random: RandomState | None) -> bool:
        self.tower.forward()
        return quantiles.greedy(self.tower.y, self.choices, self.actions)


class DeterministicActor(Actor):
    """TD3's and DDPG's."""

    def __init__(self, module: Any, weights: FlatWeights, features: np.ndarray, training: bool) -> None:
        self.tower = Tower(weights, Signal(features), training).add_mlp(module.mu)
        self.actions, self.d_actions = self.tower.y, self.tower.d_y

    def choose(self, random: RandomState | None) -> bool:
        self.tower.forward()
        return math.isfinite(norm(self.actions.ravel()))


class GaussianActor(Actor):
    """SAC's and TQC's. An update calls `draw_noise`, `sample` and then `backward`."""

    def __init__(self, module: Any, weights: FlatWeights, features: np.ndarray, training: bool) -> None:
        self._trunk = Tower(weights, Signal(features), training).add_mlp(module.latent_pi)
        self._mean = Tower(weights, self._trunk.output, training)
        shape = len(features), module.action_dist.action_dim
        self.actions, self.d_actions, self.log_prob = zeros(*shape), zeros(*shape), zeros(len(features))
        self._prepare(module, weights, training)

    def _prepare(self, module: Any, weights: FlatWeights, training: bool) -> None:
        self._mean.add_dense(module.mu)
        self._log_std = Tower(weights, self._trunk.output, training).add_dense(module.log_std)
        self._passes = Passes([*self._trunk.dense, *self._mean.dense, *self._log_std.dense])
        self._offset = zeros(*self.actions.shape)

    def choose(self, random: RandomState | None) -> bool:
        return math.isfinite(
            self.sample(Distribution.no_noise if random is None else self.draw_noise(random))
        )

    def draw_noise(self, random: RandomState, shared_with: np.ndarray | None = None) -> np.ndarray:
        """`shared_with` is the noise that this update has drawn already, which only gSDE uses again."""
        return random.standard_normal(self.actions.shape)

    def sample(self, noise: np.ndarray) -> float:
        """Fill `actions` and `log_prob`, and return the mean of that."""
        self._passes.forward()
        return squashed.sample(
            self._mean.y, self._log_std.y, noise, self._offset, self.actions, self.log_prob
        )

    def backward(self, d_log_prob: float) -> None:
        """Turn `d_actions` and `d_log_prob` into the weights' gradients."""
        self._backward_to_heads(d_log_prob)
        self._passes.backward()

    def _backward_to_heads(self, d_log_prob: float) -> None:
        log_std = self._log_std
        squashed.backward(
            log_std.y, self._offset, self.actions, self.d_actions, d_log_prob, self._mean.d_y, log_std.d_y
        )


class StateDependentActor(GaussianActor):
    """The same with gSDE. In an update, all rows share one matrix of noise."""

    def _prepare(self, module: Any, weights: FlatWeights, training: bool) -> None:
        clipped = module.clip_mean > 0
        self._mean_limit = float(np.float32(module.clip_mean)) if clipped else math.inf
        self._mean.add_dense(module.mu[0] if clipped else module.mu)
        self._passes = Passes([*self._trunk.dense, *self._mean.dense], begun=self._trunk.d_y)
        self.matrices = ExplorationMatrices(module.action_dist, weights.value(module.log_std))
        self._d_log_std = weights.gradient(module.log_std)
        self._error, self._variance, self._d_u, self._d_variance = zeros(4, *self.actions.shape)
        self._latent_squared, self._entropy = zeros(*self._trunk.y.shape), zeros(len(self.actions))
        self._scratch = zeros(*self.matrices.std.shape)

    def _act(self, matrices: np.ndarray) -> bool:
        self._passes.forward()
        mean = self._mean.y
        np.minimum(np.maximum(mean, -self._mean_limit, out=mean), self._mean_limit, out=mean)
        return gaussian.sde_choose(mean, self._trunk.y, matrices, True, self.actions)

    def choose(self, random: RandomState | None) -> bool:
        if random is None:
            return self._act(StateDependentGaussian.no_noise)
        return self._act(self.matrices.in_use(len(self.actions)))

    def draw_noise(self, random: RandomState, shared_with: np.ndarray | None = None) -> np.ndarray:
        if shared_with is not None:
            return shared_with
        return random.standard_normal(self._scratch.shape).astype(np.float32)

    def sample(self, noise: np.ndarray) -> float:
        self._noise, std = noise, self.matrices.std
        self.matrices.follow_weights()
        self._act((std * noise).T[None])
        gaussian.sde_variance(self._trunk.y, std, self._latent_squared, self._scratch, self._variance)
        gaussian.sde_evaluate(
            self._mean.y, self._variance, self.actions, True, self._error, self.log_prob, self._entropy
        )
        return float(self.log_prob.sum()) / len(self.log_prob)

    def _backward_to_heads(self, d_log_prob: float) -> None:
        std, slope, latent = self.matrices.std, self.matrices.slope, self._trunk
        squashed.sde_backward(
            self._mean.y,
            self._mean_limit,
            self._error,
            self._variance,
            self.actions,
            self.d_actions,
            d_log_prob,
            self._d_u,
            self._mean.d_y,
            self._d_variance,
        )
        gaussian.sde_std_backward(
            self._d_variance, self._latent_squared, std, slope, self._scratch, self._d_log_std
        )
        squashed.sde_noise_backward(
            latent.y,
            std,
            slope,
            self._noise,
            self._d_u,
            self._d_variance,
            self._scratch,
            self._d_log_std,
            latent.d_y,
        )
