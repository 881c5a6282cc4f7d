"""SAC's actions (arXiv:1812.05905): a = tanh(u), with a Gaussian u that gradients flow through.

    log_prob = log N(u) - log(1 - a^2 + epsilon), summed over dims

Shapes: mean, log_std, noise and actions (rows, dims); log_prob (rows,); latent (rows, features). d_v is the
loss's gradient for v, and `d_log_prob` is the same for all rows.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ONE, clipped, f32, tanh
from tune.algorithms.compiled.kernels.gaussian import BELOW_ONE, EPSILON, LOG_SQRT_2PI
from tune.algorithms.compiled.kernels.jit import Matrix, Matrix64, Vector, inlined, kernel, summing_kernel
from tune.algorithms.compiled.kernels.matrix import multiply

_LOWEST_LOG_STD, _HIGHEST_LOG_STD = f32(-20), f32(2)  # SB3's


@kernel
def sample(
    mean: Matrix, log_std: Matrix, noise: Matrix64, offset: Matrix, actions: Matrix, log_prob: Vector
) -> float:
    """u = mean + offset, where offset = exp(log_std) noise, or zero if `noise` is empty.

    Returns the mean log_prob, which is NaN if any input was.
    """
    total = 0.0
    for row in range(mean.shape[0]):
        row_log_prob = 0.0
        for dim in range(mean.shape[1]):
            log_scale = log_std[row, dim]
            log_scale = _LOWEST_LOG_STD if log_scale < _LOWEST_LOG_STD else log_scale
            log_scale = _HIGHEST_LOG_STD if log_scale > _HIGHEST_LOG_STD else log_scale
            z = f32(noise[row, dim] if noise.size else 0.0)
            offset[row, dim] = math.exp(log_scale) * z
            actions[row, dim] = action = tanh(mean[row, dim] + offset[row, dim])
            row_log_prob -= 0.5 * z * z + log_scale + LOG_SQRT_2PI
            row_log_prob -= math.log(ONE - action * action + f32(EPSILON))
        log_prob[row] = row_log_prob
        total += row_log_prob
    return total / mean.shape[0]


@inlined
def _log_prob_slope(action: float) -> float:
    """The derivative of -log(1 - a^2 + epsilon) for u."""
    room = ONE - action * action
    return 2 * action * room / (room + EPSILON)


@kernel
def backward(
    log_std: Matrix,
    offset: Matrix,
    actions: Matrix,
    d_actions: Matrix,
    d_log_prob: float,
    d_mean: Matrix,
    d_log_std: Matrix,
) -> None:
    """d_mean = d_u, and d_log_std = d_u offset - d_log_prob where log_std was within its limits."""
    for row in range(actions.shape[0]):
        for dim in range(actions.shape[1]):
            action = actions[row, dim]
            d_u = d_actions[row, dim] * (ONE - action * action) + d_log_prob * _log_prob_slope(action)
            free = _LOWEST_LOG_STD <= log_std[row, dim] <= _HIGHEST_LOG_STD
            d_mean[row, dim] = d_u
            d_log_std[row, dim] = d_u * offset[row, dim] - d_log_prob if free else 0.0


@kernel
def sde_backward(
    mean: Matrix,
    mean_limit: float,
    error: Matrix,
    variance: Matrix,
    actions: Matrix,
    d_actions: Matrix,
    d_log_prob: float,
    d_u: Matrix,
    d_mean: Matrix,
    d_variance: Matrix,
) -> None:
    """After `gaussian.sde_evaluate`, for u = mean + latent matrix, with the mean clipped to `mean_limit`.

    SB3 recovers u from the action, so log_prob has no gradient for u where the action is at its bound.
    """
    for row in range(actions.shape[0]):
        for dim in range(actions.shape[1]):
            action, pull = actions[row, dim], error[row, dim] / variance[row, dim]
            through_u = d_actions[row, dim] * (1.0 - action * action)
            if abs(action) <= BELOW_ONE:
                through_u += d_log_prob * (_log_prob_slope(action) - pull)
            d_u[row, dim] = through_u
            d_mean[row, dim] = through_u + d_log_prob * pull if abs(mean[row, dim]) < mean_limit else 0.0
            d_variance[row, dim] = d_log_prob * (pull * error[row, dim] - ONE) / (2 * variance[row, dim])


@kernel
def sde_noise_backward(
    latent: Matrix,
    std: Matrix,
    slope: Matrix,
    noise: Matrix64,
    d_u: Matrix,
    d_variance: Matrix,
    scratch: Matrix,
    d_log_std: Matrix,
    d_latent: Matrix,
) -> None:
    """Add the way through the matrix std noise to d_log_std, and fill d_latent unless it is empty.

    `std`, `slope` and `scratch` are (dims, features), and `noise` is (features, dims).

        d_log_std += (latent^T d_u) noise slope
        d_latent = 2 latent (d_variance std^2) + d_u (std noise)
    """
    dims, features = std.shape
    multiply(d_u, latent, scratch, True, False)
    for dim in range(dims):
        for feature in range(features):
            d_log_std[feature, dim] += scratch[dim, feature] * noise[feature, dim] * slope[dim, feature]
            scratch[dim, feature] = 2 * std[dim, feature] * std[dim, feature]
    if not d_latent.size:
        return
    multiply(d_variance, scratch, d_latent, False, False)
    for row in range(latent.shape[0]):
        for feature in range(features):
            d_latent[row, feature] *= latent[row, feature]
    for dim in range(dims):
        for feature in range(features):
            scratch[dim, feature] = std[dim, feature] * noise[feature, dim]
    multiply(d_u, scratch, d_latent, False, True)


@kernel
def clip(values: Vector, limit: float) -> None:
    for i in range(len(values)):
        values[i] = clipped(values[i], limit)


@summing_kernel
def average(values: Vector) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@kernel
def entropy_coefficient(log_ent_coef: Vector) -> float:
    return math.exp(1.0 * log_ent_coef[0])


@kernel
def entropy_coefficient_loss(log_ent_coef: Vector, log_prob: float, target: float, gradient: Vector) -> float:
    """loss = -log_ent_coef (log_prob + the target entropy)"""
    gradient[0] = -(log_prob + target)
    return -log_ent_coef[0] * (log_prob + target)
