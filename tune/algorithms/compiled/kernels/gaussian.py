"""Gaussian distributions over actions: diagonal, and state-dependent (gSDE, arXiv:2005.05719).

Shapes: mean and actions (rows, dims); log_prob and entropy (rows,); latent (rows, features). `d_entropy` is
the same for all rows. A `choose` kernel takes the mode when its `noise` is empty, and returns whether
every action was finite.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO, f32
from tune.algorithms.compiled.kernels.jit import Matrix, Matrix64, Vector, inlined, kernel
from tune.algorithms.compiled.kernels.matrix import add_linear, multiply

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
EPSILON = 1e-6  # SB3's
BELOW_ONE = 1 - 2.0**-23


@kernel
def diagonal_choose(mean: Matrix, log_std: Vector, noise: Matrix64, actions: Matrix) -> bool:
    """actions = mean + exp(log_std) noise"""
    finite = True
    for dim in range(mean.shape[1]):
        std = math.exp(log_std[dim])
        for row in range(mean.shape[0]):
            actions[row, dim] = mean[row, dim] + (std * noise[row, dim] if noise.size else 0.0)
            finite &= math.isfinite(actions[row, dim])
    return finite


@kernel
def diagonal_evaluate(
    mean: Matrix, log_std: Vector, actions: Matrix, log_prob: Vector, entropy: Vector
) -> None:
    """With z = (action - mean) / std and s = log(std sqrt(2 pi)), summed over dims:

    log_prob = -z^2 / 2 - s, and entropy = 1/2 + s.
    """
    for row in range(mean.shape[0]):
        log_prob[row] = entropy[row] = 0.0
    for dim in range(mean.shape[1]):
        std, log_scale = 1.0 * math.exp(log_std[dim]), log_std[dim] + LOG_SQRT_2PI
        for row in range(mean.shape[0]):
            z = (actions[row, dim] - mean[row, dim]) / std
            log_prob[row] -= 0.5 * z * z + log_scale
            entropy[row] += 0.5 + log_scale


@kernel
def diagonal_backward(
    mean: Matrix,
    log_std: Vector,
    actions: Matrix,
    d_log_prob: Vector,
    d_entropy: float,
    d_mean: Matrix,
    d_log_std: Vector,
) -> None:
    """d_mean = d_log_prob z / std, and d_log_std = the sum over rows of d_log_prob (z^2 - 1) + d_entropy."""
    for dim in range(mean.shape[1]):
        std, total = 1.0 * math.exp(log_std[dim]), 0.0
        for row in range(mean.shape[0]):
            z = (actions[row, dim] - mean[row, dim]) / std
            d_mean[row, dim] = d_log_prob[row] * z / std
            total += d_log_prob[row] * (z * z - 1) + d_entropy
        d_log_std[dim] = total


@kernel
def sde_std(log_std: Matrix, use_expln: bool, std: Matrix, slope: Matrix) -> None:
    """Fill `std` and `slope` = d std / d log_std, both (dims, features).

    `log_std` is (features, dims), or (features, 1) for all dims. std = exp(log_std); with `use_expln`
    it is 1 + log(1 + log_std) above zero.
    """
    for dim in range(std.shape[0]):
        for feature in range(std.shape[1]):
            value = log_std[feature, min(dim, log_std.shape[1] - 1)]
            if use_expln and value > ZERO:
                std[dim, feature] = 1 + math.log1p(value + EPSILON)
                slope[dim, feature] = 1 / (1 + value + EPSILON)
            else:
                std[dim, feature] = slope[dim, feature] = math.exp(value)


@kernel
def sde_matrices(std: Matrix, noise: Matrix64, matrices: Matrix) -> None:
    """matrices = std^T noise. Each row of those two is a flattened (features, dims) matrix."""
    dims, features = std.shape
    for row in range(len(noise)):
        for dim in range(dims):
            for feature in range(features):
                matrices[row, feature * dims + dim] = std[dim, feature] * noise[row, feature * dims + dim]


@kernel
def sde_choose(mean: Matrix, latent: Matrix, noise: Matrix, squash: bool, actions: Matrix) -> bool:
    """actions = mean + latent noise, through tanh if `squash`. `noise` is one of `sde_matrices`, or one a row."""
    finite, dims = True, mean.shape[1]
    for row in range(mean.shape[0]):
        for dim in range(dims):
            action = 1.0 * mean[row, dim]
            if noise.size:
                own = noise[min(row, len(noise) - 1)]
                for feature in range(latent.shape[1]):
                    action += latent[row, feature] * own[feature * dims + dim]
            finite &= math.isfinite(f32(action))
            actions[row, dim] = math.tanh(action) if squash else action
    return finite


@inlined
def _square(source: Matrix, target: Matrix) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column] * source[row, column]


@kernel
def sde_variance(
    latent: Matrix, std: Matrix, latent_squared: Matrix, std_squared: Matrix, variance: Matrix
) -> None:
    """variance (rows, dims) = latent^2 (std^2)^T + epsilon"""
    _square(latent, latent_squared)
    _square(std, std_squared)
    for row in range(variance.shape[0]):
        for dim in range(variance.shape[1]):
            variance[row, dim] = EPSILON
    add_linear(latent_squared, std_squared, variance[:0], variance)


@kernel
def sde_evaluate(
    mean: Matrix,
    variance: Matrix,
    actions: Matrix,
    squash: bool,
    error: Matrix,
    log_prob: Vector,
    entropy: Vector,
) -> None:
    """As `diagonal_evaluate`, with std = sqrt(variance). Keeps error = unsquashed action - mean.

    A squashed action a = tanh(u) has log_prob(a) = log_prob(u) - log(1 - a^2 + epsilon). Its entropy has no
    closed form, and SB3 takes -log_prob.
    """
    for row in range(mean.shape[0]):
        row_log_prob, row_entropy = 0.0, 0.0
        for dim in range(mean.shape[1]):
            action = 1.0 * actions[row, dim]
            if squash:
                action = min(max(action, -BELOW_ONE), BELOW_ONE)
                row_log_prob -= math.log(1 - action * action + EPSILON)
                action = math.atanh(action)
            error[row, dim] = offset = action - mean[row, dim]
            log_scale = 0.5 * math.log(variance[row, dim]) + LOG_SQRT_2PI
            row_log_prob -= 0.5 * offset * offset / variance[row, dim] + log_scale
            row_entropy += 0.5 + log_scale
        log_prob[row], entropy[row] = row_log_prob, -row_log_prob if squash else row_entropy


@kernel
def sde_backward(
    error: Matrix,
    variance: Matrix,
    squash: bool,
    d_log_prob: Vector,
    d_entropy: float,
    d_mean: Matrix,
    d_variance: Matrix,
) -> None:
    """d_mean = d_log_prob error / variance

    d_variance = (d_log_prob (error^2 / variance - 1) + d_entropy) / (2 variance)
    """
    for row in range(error.shape[0]):
        weight = d_log_prob[row] - (d_entropy if squash else 0.0)
        for dim in range(error.shape[1]):
            pull = error[row, dim] / variance[row, dim]
            d_mean[row, dim] = weight * pull
            spread = weight * (pull * error[row, dim] - ONE) + (0.0 if squash else d_entropy)
            d_variance[row, dim] = spread / (2 * variance[row, dim])


@kernel
def sde_std_backward(
    d_variance: Matrix, latent_squared: Matrix, std: Matrix, slope: Matrix, scratch: Matrix, d_log_std: Matrix
) -> None:
    """d_log_std = (d_variance^T latent^2) 2 std slope. As in SB3, no gradient reaches the latent features."""
    multiply(d_variance, latent_squared, scratch, True, False)
    for feature in range(std.shape[1]):
        for column in range(d_log_std.shape[1]):
            d_log_std[feature, column] = 0.0
        for dim in range(std.shape[0]):
            gradient = 2 * scratch[dim, feature] * std[dim, feature] * slope[dim, feature]
            d_log_std[feature, min(dim, d_log_std.shape[1] - 1)] += gradient
