"""SB3's action distributions on top of the actor's output, for a fixed number of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.random import RandomState
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_action_dim

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import discrete, gaussian
from tune.algorithms.compiled.weights import FlatWeights


class Distribution(ABC):
    """Holds `actions` (rows, dims), and their `log_prob` and `entropy` (rows,).

    `output` is the actor's last layer and `latent` that layer's input.
    """

    no_noise: np.ndarray = np.zeros((0, 0))
    dtype: type = np.float32  # of the actions that SB3 gives the envs

    def __init__(
        self,
        policy: ActorCriticPolicy,
        weights: FlatWeights,
        latent: np.ndarray,
        output: np.ndarray,
        d_output: np.ndarray,
    ) -> None:
        self.output, self.d_output, self.latent = output, d_output, latent
        self.actions = zeros(len(output), get_action_dim(policy.action_space))
        self.log_prob, self.entropy, self.d_log_prob = (zeros(len(output)) for _ in range(3))
        self._prepare(policy, weights)

    def noise(self, random: RandomState, *steps: int) -> np.ndarray:
        return random.random_sample((*steps, *self.actions.shape))

    def rollout_noise(self, random: RandomState, steps: int, sde_sample_freq: int) -> Iterable[np.ndarray]:
        """The noise for each step of a rollout."""
        return self.noise(random, steps)

    def choose(self, noise: np.ndarray) -> None:
        """Fill `actions` with samples, or with the modes if given `no_noise`."""
        if not self._choose(noise):
            raise FloatingPointError("the policy's output holds NaN or infinity")

    @abstractmethod
    def _prepare(self, policy: ActorCriticPolicy, weights: FlatWeights) -> None: ...

    @abstractmethod
    def _choose(self, noise: np.ndarray) -> bool: ...

    @abstractmethod
    def evaluate(self) -> None:
        """Fill `log_prob` and `entropy` for `actions`."""

    @abstractmethod
    def backward(self, d_entropy: float) -> None:
        """After `evaluate`: turn `d_log_prob` and `d_entropy` into `d_output` and log_std's gradient."""


class Categorical(Distribution):
    dtype = np.int64

    def _prepare(self, policy: ActorCriticPolicy, weights: FlatWeights) -> None:
        space: Any = policy.action_space
        if isinstance(space, spaces.MultiBinary):
            sizes = [2] * self.actions.shape[1]
        else:
            sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec
        self.bounds = np.cumsum([0, *map(int, sizes)], dtype=np.int64)
        self.probs, self.log_probs = zeros(*self.output.shape), zeros(*self.output.shape)

    def _choose(self, noise: np.ndarray) -> bool:
        return discrete.categorical_choose(self.output, self.bounds, noise, self.probs, self.actions)

    def evaluate(self) -> None:
        discrete.categorical_evaluate(
            self.output, self.bounds, self.actions, self.probs, self.log_probs, self.log_prob, self.entropy
        )

    def backward(self, d_entropy: float) -> None:
        discrete.categorical_backward(
            self.bounds, self.actions, self.probs, self.log_probs, self.d_log_prob, d_entropy, self.d_output
        )


class Bernoulli(Distribution):
    def _prepare(self, policy: ActorCriticPolicy, weights: FlatWeights) -> None:
        """The logits are all it needs."""

    def _choose(self, noise: np.ndarray) -> bool:
        return discrete.bernoulli_choose(self.output, noise, self.actions)

    def evaluate(self) -> None:
        discrete.bernoulli_evaluate(self.output, self.actions, self.log_prob, self.entropy)

    def backward(self, d_entropy: float) -> None:
        discrete.bernoulli_backward(self.output, self.actions, self.d_log_prob, d_entropy, self.d_output)


class DiagonalGaussian(Distribution):
    def _prepare(self, policy: ActorCriticPolicy, weights: FlatWeights) -> None:
        self.log_std, self.d_log_std = weights.value(policy.log_std), weights.gradient(policy.log_std)

    def noise(self, random: RandomState, *steps: int) -> np.ndarray:
        return random.standard_normal((*steps, *self.actions.shape))

    def _choose(self, noise: np.ndarray) -> bool:
        return gaussian.diagonal_choose(self.output, self.log_std, noise, self.actions)

    def evaluate(self) -> None:
        gaussian.diagonal_evaluate(self.output, self.log_std, self.actions, self.log_prob, self.entropy)

    def backward(self, d_entropy: float) -> None:
        gaussian.diagonal_backward(
            self.output, self.log_std, self.actions, self.d_log_prob, d_entropy, self.d_output, self.d_log_std
        )


class ExplorationMatrices:
    """gSDE's noise. It stays on SB3's distribution, so `policy.reset_noise` works as ever."""

    def __init__(self, stock: Any, log_std: np.ndarray) -> None:
        self._stock, self._log_std = stock, log_std
        self.std, self.slope = (zeros(stock.action_dim, len(log_std)) for _ in range(2))

    def follow_weights(self) -> None:
        """Fill `std` and its `slope` in log_std, both (dims, features)."""
        gaussian.sde_std(self._log_std, bool(self._stock.use_expln), self.std, self.slope)

    def in_use(self, rows: int) -> np.ndarray:
        """SB3's rule: each row has its own matrix if their counts agree, and else all rows share one."""
        matrices = self._stock.exploration_matrices
        if rows == 1 or rows != matrices.shape[0]:
            return self._stock.exploration_mat.detach().numpy()[None]
        return matrices.detach().numpy()

    def redraw(self, random: RandomState, rows: int) -> np.ndarray:
        """After `follow_weights`: draw new matrices (rows, features, dims), as `policy.reset_noise` does."""
        std = self.std.T
        matrices = (random.standard_normal((rows, *std.shape)) * std).astype(np.float32)
        self._stock.exploration_matrices = torch.from_numpy(matrices)
        self._stock.exploration_mat = torch.from_numpy(matrices[0])
        return matrices


class StateDependentGaussian(Distribution):
    no_noise = np.zeros((0, 0, 0), np.float32)

    def _prepare(self, policy: ActorCriticPolicy, weights: FlatWeights) -> None:
        self.squash = bool(policy.squash_output)
        self.matrices = ExplorationMatrices(policy.action_dist, weights.value(policy.log_std))
        self.std, self.slope = self.matrices.std, self.matrices.slope
        self.d_log_std = weights.gradient(policy.log_std)
        (rows, dims), features = self.actions.shape, self.latent.shape[1]
        self.variance, self.d_variance, self.error = (zeros(rows, dims) for _ in range(3))
        self.latent_squared, self.scratch = zeros(rows, features), zeros(dims, features)

    def noise(self, random: RandomState, *steps: int) -> np.ndarray:
        return self.matrices.in_use(len(self.actions))

    def rollout_noise(self, random: RandomState, steps: int, sde_sample_freq: int) -> Iterable[np.ndarray]:
        self.matrices.follow_weights()
        period = sde_sample_freq if sde_sample_freq > 0 else steps
        for step in range(steps):
            if step % period == 0:
                matrices = self.matrices.redraw(random, len(self.actions))
            yield matrices

    def _choose(self, noise: np.ndarray) -> bool:
        return gaussian.sde_choose(self.output, self.latent, noise, self.squash, self.actions)

    def evaluate(self) -> None:
        self.matrices.follow_weights()
        gaussian.sde_variance(self.latent, self.std, self.latent_squared, self.scratch, self.variance)
        gaussian.sde_evaluate(
            self.output, self.variance, self.actions, self.squash, self.error, self.log_prob, self.entropy
        )

    def backward(self, d_entropy: float) -> None:
        gaussian.sde_backward(
            self.error, self.variance, self.squash, self.d_log_prob, d_entropy, self.d_output, self.d_variance
        )
        gaussian.sde_std_backward(
            self.d_variance, self.latent_squared, self.std, self.slope, self.scratch, self.d_log_std
        )


def make_distribution(
    policy: ActorCriticPolicy,
    weights: FlatWeights,
    latent: np.ndarray,
    output: np.ndarray,
    d_output: np.ndarray,
) -> Distribution:
    kind: type[Categorical | Bernoulli | DiagonalGaussian | StateDependentGaussian] = Categorical
    if isinstance(policy.action_space, spaces.Box):
        kind = StateDependentGaussian if policy.use_sde else DiagonalGaussian
    elif isinstance(policy.action_space, spaces.MultiBinary) and not isinstance(
        policy, MaskableActorCriticPolicy
    ):
        kind = Bernoulli
    return kind(policy, weights, latent, output, d_output)
