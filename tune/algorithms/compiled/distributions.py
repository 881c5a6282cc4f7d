"""SB3's action distributions on top of the actor's output, for a fixed number of rows."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_action_dim

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.kernels import discrete, draws, gaussian
from tune.algorithms.compiled.layers import Dense
from tune.algorithms.compiled.program import Number, Program, Slot
from tune.algorithms.compiled.weights import FlatWeights


def drawn(program: Program, kernel: Any, stream: Slot | None, shape: tuple[int, ...]) -> np.ndarray:
    """New noise from one of the `draws`, or with no stream an empty array, which asks for the mode."""
    if stream is None:
        return np.zeros((0, 0))
    noise = np.zeros(shape)
    program.call(kernel, stream, noise)
    return noise


def require_finite_output(program: Program, is_finite: Number) -> None:
    program.require(is_finite, lambda: FloatingPointError("the policy's output holds NaN or infinity"))


def noise_is_due(step: int, sde_sample_freq: int) -> bool:
    return step % sde_sample_freq == 0 if sde_sample_freq > 0 else step == 0


class ExplorationMatrices:
    """gSDE's noise for `rows` rows. SB3's distribution holds it too, so `policy.reset_noise` works as ever."""

    def __init__(self, stock: Any, log_std: np.ndarray, rows: int) -> None:
        self._stock, self._log_std, self._rows = stock, log_std, rows
        self.std, self.slope = (zeros(stock.action_dim, len(log_std)) for _ in range(2))
        self._redraw: Program | None = None

    @cached_property
    def values(self) -> np.ndarray:
        """A flattened (features, dims) matrix for each row."""
        return zeros(self._rows, self.std.size)

    @cached_property
    def _tensors(self) -> tuple[torch.Tensor, torch.Tensor]:
        matrices = torch.from_numpy(self.values).view(self._rows, *self.std.T.shape)
        return matrices, matrices[0]

    def follow_weights(self, program: Program) -> None:
        """Fill `std` and its `slope` in log_std, both (dims, features)."""
        program.call(gaussian.sde_std, self._log_std, self._stock.use_expln, self.std, self.slope)

    def adopt(self) -> None:
        """Take SB3's now. Each row has its own matrix if their counts agree, and else all rows share one."""
        matrices = self._stock.exploration_matrices
        if matrices is not self._tensors[0]:
            shared = self._rows == 1 or self._rows != len(matrices)
            in_use = self._stock.exploration_mat if shared else matrices
            self.values[:] = in_use.detach().numpy().reshape(-1, self.std.size)

    def redraw(self, stream: Slot) -> None:
        """Draw new matrices now, as `policy.reset_noise` does."""
        if self._redraw is None:
            self._redraw = program = Program()
            self.follow_weights(program)
            noise = drawn(program, draws.normal, stream, self.values.shape)
            program.call(gaussian.sde_matrices, self.std, noise, self.values)
        self._redraw.run()
        self._stock.exploration_matrices, self._stock.exploration_mat = self._tensors


class Distribution(ABC):
    """Holds `actions` (rows, dims), and their `log_prob` and `entropy` (rows,). `head` is the actor's last layer."""

    dtype: type = np.float32  # of the actions that SB3 gives the envs
    matrices: ExplorationMatrices | None = None

    def __init__(self, policy: ActorCriticPolicy, weights: FlatWeights, head: Dense) -> None:
        self.output, self.d_output = head.y, head.d_y
        self.actions = zeros(len(head.y), get_action_dim(policy.action_space))
        self.log_prob, self.entropy, self.d_log_prob = (zeros(len(head.y)) for _ in range(3))

    @abstractmethod
    def choose(self, program: Program, stream: Slot | None) -> Number:
        """Fill `actions` with samples, or with no stream the modes. Returns whether all was finite."""

    @abstractmethod
    def evaluate(self, program: Program) -> None:
        """Fill `log_prob` and `entropy` for `actions`."""

    @abstractmethod
    def backward(self, program: Program, d_entropy: Number) -> None:
        """After `evaluate`: turn `d_log_prob` and `d_entropy` into `d_output` and log_std's gradient."""


class Categorical(Distribution):
    dtype = np.int64

    def __init__(self, policy: ActorCriticPolicy, weights: FlatWeights, head: Dense) -> None:
        super().__init__(policy, weights, head)
        space: Any = policy.action_space
        if isinstance(space, spaces.MultiBinary):
            sizes = [2] * self.actions.shape[1]
        else:
            sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec
        self.bounds = np.cumsum([0, *map(int, sizes)], dtype=np.int64)
        self.probs, self.log_probs = zeros(*self.output.shape), zeros(*self.output.shape)

    def choose(self, program: Program, stream: Slot | None) -> Number:
        noise = drawn(program, draws.uniform, stream, self.actions.shape)
        return program.call(
            discrete.categorical_choose, self.output, self.bounds, noise, self.probs, self.actions
        )

    def evaluate(self, program: Program) -> None:
        arrays = self.bounds, self.actions, self.probs, self.log_probs
        program.call(discrete.categorical_evaluate, self.output, *arrays, self.log_prob, self.entropy)

    def backward(self, program: Program, d_entropy: Number) -> None:
        arrays = self.bounds, self.actions, self.probs, self.log_probs
        program.call(discrete.categorical_backward, *arrays, self.d_log_prob, d_entropy, self.d_output)


class Bernoulli(Distribution):
    def choose(self, program: Program, stream: Slot | None) -> Number:
        noise = drawn(program, draws.uniform, stream, self.actions.shape)
        return program.call(discrete.bernoulli_choose, self.output, noise, self.actions)

    def evaluate(self, program: Program) -> None:
        program.call(discrete.bernoulli_evaluate, self.output, self.actions, self.log_prob, self.entropy)

    def backward(self, program: Program, d_entropy: Number) -> None:
        program.call(
            discrete.bernoulli_backward, self.output, self.actions, self.d_log_prob, d_entropy, self.d_output
        )


class DiagonalGaussian(Distribution):
    def __init__(self, policy: ActorCriticPolicy, weights: FlatWeights, head: Dense) -> None:
        super().__init__(policy, weights, head)
        self.log_std, self.d_log_std = weights.value(policy.log_std), weights.gradient(policy.log_std)

    def choose(self, program: Program, stream: Slot | None) -> Number:
        noise = drawn(program, draws.normal, stream, self.actions.shape)
        return program.call(gaussian.diagonal_choose, self.output, self.log_std, noise, self.actions)

    def evaluate(self, program: Program) -> None:
        program.call(
            gaussian.diagonal_evaluate, self.output, self.log_std, self.actions, self.log_prob, self.entropy
        )

    def backward(self, program: Program, d_entropy: Number) -> None:
        given = self.output, self.log_std, self.actions, self.d_log_prob, d_entropy
        program.call(gaussian.diagonal_backward, *given, self.d_output, self.d_log_std)


class StateDependentGaussian(Distribution):
    matrices: ExplorationMatrices

    def __init__(self, policy: ActorCriticPolicy, weights: FlatWeights, head: Dense) -> None:
        super().__init__(policy, weights, head)
        self.squash, self.latent = bool(policy.squash_output), head.x
        (rows, dims), features = self.actions.shape, self.latent.shape[1]
        self.matrices = ExplorationMatrices(policy.action_dist, weights.value(policy.log_std), rows)
        self.d_log_std = weights.gradient(policy.log_std)
        self.variance, self.d_variance, self.error = (zeros(rows, dims) for _ in range(3))
        self.latent_squared, self.scratch = zeros(rows, features), zeros(dims, features)

    def choose(self, program: Program, stream: Slot | None) -> Number:
        noise = EMPTY if stream is None else self.matrices.values
        return program.call(gaussian.sde_choose, self.output, self.latent, noise, self.squash, self.actions)

    def evaluate(self, program: Program) -> None:
        self.matrices.follow_weights(program)
        std = self.matrices.std
        program.call(
            gaussian.sde_variance, self.latent, std, self.latent_squared, self.scratch, self.variance
        )
        given = self.output, self.variance, self.actions, self.squash
        program.call(gaussian.sde_evaluate, *given, self.error, self.log_prob, self.entropy)

    def backward(self, program: Program, d_entropy: Number) -> None:
        given = self.error, self.variance, self.squash, self.d_log_prob, d_entropy
        program.call(gaussian.sde_backward, *given, self.d_output, self.d_variance)
        arrays = self.latent_squared, self.matrices.std, self.matrices.slope, self.scratch
        program.call(gaussian.sde_std_backward, self.d_variance, *arrays, self.d_log_std)


def make_distribution(policy: ActorCriticPolicy, weights: FlatWeights, head: Dense) -> Distribution:
    kind: type[Categorical | Bernoulli | DiagonalGaussian | StateDependentGaussian] = Categorical
    if isinstance(policy.action_space, spaces.Box):
        kind = StateDependentGaussian if policy.use_sde else DiagonalGaussian
    elif isinstance(policy.action_space, spaces.MultiBinary) and not isinstance(
        policy, MaskableActorCriticPolicy
    ):
        kind = Bernoulli
    return kind(policy, weights, head)
