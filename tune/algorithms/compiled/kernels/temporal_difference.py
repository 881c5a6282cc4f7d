"""Targets and losses of off-policy critics.

Arrays of values are (estimates, rows): one estimate for each critic or quantile. d_v is the loss's gradient for v.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO, clipped, f32
from tune.algorithms.compiled.kernels.jit import Matrix, Matrix64, Vector, kernel


@kernel
def smooth_actions(actions: Matrix, noise: Matrix64, std: float, limit: float) -> None:
    """TD3 (arXiv:1802.09477): actions = clip(actions + clip(std noise, -limit, limit), -1, 1)"""
    for row in range(actions.shape[0]):
        for dim in range(actions.shape[1]):
            action = actions[row, dim] + f32(min(max(std * noise[row, dim], -limit), limit))
            actions[row, dim] = clipped(action, ONE)


@kernel
def smallest(values: Matrix, least: Vector, d_values: Matrix) -> float:
    """Fill each row's `least` estimate, and return their mean. Unless empty, d_values is for loss = -mean."""
    rows, total = values.shape[1], 0.0
    for row in range(rows):
        lowest = 0
        for estimate in range(1, values.shape[0]):
            if values[estimate, row] < values[lowest, row] or math.isnan(values[estimate, row]):
                lowest = estimate
        least[row] = values[lowest, row]
        total += least[row]
        for estimate in range(d_values.shape[0]):
            d_values[estimate, row] = f32(-1 / rows) if estimate == lowest else ZERO
    return total / rows


@kernel
def bootstrap(values: Matrix, returns: Vector, discounts: Vector, log_prob: Vector, ent_coef: float) -> None:
    """Turn next values into targets: returns + discounts (values - ent_coef log_prob)."""
    for estimate in range(values.shape[0]):
        for row in range(values.shape[1]):
            soft_value = values[estimate, row] - f32(ent_coef) * log_prob[row]
            values[estimate, row] = returns[row] + discounts[row] * soft_value


@kernel
def squared_error(values: Matrix, targets: Vector, weight: float, d_values: Matrix) -> float:
    """loss = weight times the sum over estimates of the mean of (values - targets)^2"""
    rows, total = values.shape[1], 0.0
    for estimate in range(values.shape[0]):
        for row in range(rows):
            error = values[estimate, row] - targets[row]
            total += error * error
            d_values[estimate, row] = f32(2 * weight / rows) * error
    return weight * total / rows
