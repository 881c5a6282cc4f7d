"""The networks that choose actions, for a fixed number of rows of features."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.distributions import ExplorationMatrices, drawn
from tune.algorithms.compiled.kernels import draws, gaussian, quantiles, squashed
from tune.algorithms.compiled.kernels.optimizers import norm
from tune.algorithms.compiled.kernels.programs import fits_float32
from tune.algorithms.compiled.layers import Signal, Use
from tune.algorithms.compiled.off_policy.parts import CompiledParts
from tune.algorithms.compiled.program import Number, Program, Slot


class Actor(ABC):
    """Fills `actions` (rows, dims), as the replay buffer holds them: a choice, or numbers from -1 to 1."""

    actions: np.ndarray
    matrices: ExplorationMatrices | None = None

    @abstractmethod
    def __init__(self, module: Any, parts: CompiledParts, features: np.ndarray, use: Use) -> None: ...

    @abstractmethod
    def choose(self, program: Program, stream: Slot | None) -> Number:
        """Sample the actions, or with no stream take the modes. Returns whether all were finite."""


class GreedyActor(Actor):
    """The Q-network of DQN or QR-DQN."""

    def __init__(self, module: Any, parts: CompiledParts, features: np.ndarray, use: Use) -> None:
        mlp = module.q_net if hasattr(module, "q_net") else module.quantile_net
        self.tower = parts.towers(module, use)(Signal(features)).add_mlp(mlp)
        self.choices = int(module.action_space.n)
        self.actions = zeros(len(features), 1)

    def choose(self, program: Program, stream: Slot | None) -> Number:
        self.tower.forward(program)
        return program.call(quantiles.greedy, self.tower.y, self.choices, self.actions)


class DeterministicActor(Actor):
    """TD3's and DDPG's."""

    def __init__(self, module: Any, parts: CompiledParts, features: np.ndarray, use: Use) -> None:
        self.tower = parts.towers(module, use)(Signal(features)).add_mlp(module.mu)
        self.actions, self.d_actions = self.tower.y, self.tower.d_y

    def choose(self, program: Program, stream: Slot | None) -> Number:
        self.tower.forward(program)
        return program.call(fits_float32, program.call(norm, self.actions))


class GaussianActor(Actor):
    """SAC's and TQC's. An update calls `draw_noise`, `sample` and then `backward`."""

    def __init__(self, module: Any, parts: CompiledParts, features: np.ndarray, use: Use) -> None:
        self._trunk = parts.towers(module, use)(Signal(features)).add_mlp(module.latent_pi)
        self._mean = parts.towers(module, use)(self._trunk.output)
        shape = len(features), module.action_dist.action_dim
        self.actions, self.d_actions, self.log_prob = zeros(*shape), zeros(*shape), zeros(len(features))
        self._prepare(module, parts, use)

    def _prepare(self, module: Any, parts: CompiledParts, use: Use) -> None:
        self._mean.add_dense(module.mu)
        self._log_std = parts.towers(module, use)(self._trunk.output).add_dense(module.log_std)
        self._offset = zeros(*self.actions.shape)

    def choose(self, program: Program, stream: Slot | None) -> Number:
        return program.call(fits_float32, self.sample(program, self.draw_noise(program, stream)))

    def draw_noise(
        self, program: Program, stream: Slot | None, earlier: np.ndarray | None = None
    ) -> np.ndarray:
        """`earlier` is the noise that this update has drawn already, which only gSDE uses again."""
        return drawn(program, draws.normal, stream, self.actions.shape)

    def sample(self, program: Program, noise: np.ndarray) -> Number:
        """Fill `actions` and `log_prob`, and return the mean of that."""
        for tower in (self._trunk, self._mean, self._log_std):
            tower.forward(program)
        outputs = self._offset, self.actions, self.log_prob
        return program.call(squashed.sample, self._mean.y, self._log_std.y, noise, *outputs)

    def backward(self, program: Program, d_log_prob: Number) -> None:
        """Turn `d_actions` and `d_log_prob` into the weights' gradients."""
        self._backward_through_noise(program, d_log_prob)
        self._mean.backward(program, adding=True)
        self._trunk.backward(program)

    def _backward_through_noise(self, program: Program, d_log_prob: Number) -> None:
        """Fill the mean's gradient, and begin the trunk's."""
        given = self._log_std.y, self._offset, self.actions, self.d_actions, d_log_prob
        program.call(squashed.backward, *given, self._mean.d_y, self._log_std.d_y)
        self._log_std.backward(program)


class StateDependentActor(GaussianActor):
    """The same with gSDE. In an update, all rows share one matrix of noise."""

    matrices: ExplorationMatrices

    def _prepare(self, module: Any, parts: CompiledParts, use: Use) -> None:
        clipped = module.clip_mean > 0
        self._mean_limit = float(np.float32(module.clip_mean)) if clipped else math.inf
        self._mean.add_dense(module.mu[0] if clipped else module.mu)
        weights, rows = parts.weights[module], 1 if use in ("update", "target") else len(self.actions)
        self.matrices = ExplorationMatrices(module.action_dist, weights.value(module.log_std), rows)
        self._d_log_std = weights.gradient(module.log_std)
        self._error, self._variance, self._d_u, self._d_variance = zeros(4, *self.actions.shape)
        self._latent_squared, self._entropy = zeros(*self._trunk.y.shape), zeros(len(self.actions))
        self._scratch = zeros(*self.matrices.std.shape)

    def _act(self, program: Program, matrices: np.ndarray) -> Number:
        self._trunk.forward(program)
        self._mean.forward(program)
        program.call(squashed.clip, self._mean.y, self._mean_limit)
        return program.call(gaussian.sde_choose, self._mean.y, self._trunk.y, matrices, True, self.actions)

    def choose(self, program: Program, stream: Slot | None) -> Number:
        return self._act(program, EMPTY if stream is None else self.matrices.values)

    def draw_noise(
        self, program: Program, stream: Slot | None, earlier: np.ndarray | None = None
    ) -> np.ndarray:
        return (
            drawn(program, draws.normal, stream, self.matrices.values.shape) if earlier is None else earlier
        )

    def sample(self, program: Program, noise: np.ndarray) -> Number:
        std = self.matrices.std
        self._noise = noise.reshape(std.T.shape)
        self.matrices.follow_weights(program)
        program.call(gaussian.sde_matrices, std, noise, self.matrices.values)
        self._act(program, self.matrices.values)
        program.call(
            gaussian.sde_variance, self._trunk.y, std, self._latent_squared, self._scratch, self._variance
        )
        given = self._mean.y, self._variance, self.actions, True
        program.call(gaussian.sde_evaluate, *given, self._error, self.log_prob, self._entropy)
        return program.call(squashed.average, self.log_prob)

    def _backward_through_noise(self, program: Program, d_log_prob: Number) -> None:
        stds, latent, d_variance = (self.matrices.std, self.matrices.slope), self._trunk, self._d_variance
        program.call(
            squashed.sde_backward,
            *(self._mean.y, self._mean_limit, self._error, self._variance, self.actions, self.d_actions),
            *(d_log_prob, self._d_u, self._mean.d_y, d_variance),
        )
        outputs = self._scratch, self._d_log_std
        program.call(gaussian.sde_std_backward, d_variance, self._latent_squared, *stds, *outputs)
        program.call(
            squashed.sde_noise_backward,
            latent.y,
            *stds,
            self._noise,
            self._d_u,
            d_variance,
            *outputs,
            latent.d_y,
        )
