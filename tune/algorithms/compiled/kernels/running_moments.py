"""The arithmetic of VecNormalize."""

import math

from tune.algorithms.compiled.kernels.elementwise import clipped
from tune.algorithms.compiled.kernels.jit import Matrix, Matrix64, Vector, Vector64, inlined, kernel


@inlined
def _merged(batch: Matrix64, column: int, mean: float, var: float, count: float) -> tuple[float, float]:
    """Fold a column of `batch` (n, d) into the `mean` and `var` of `count` earlier rows.

    With delta = batch mean - mean and total = count + n:
        mean += delta n / total
        var = (var count + batch var n + delta^2 count n / total) / total
    """
    n = batch.shape[0]
    total, batch_mean, squares = count + n, 0.0, 0.0
    for row in range(n):
        batch_mean += batch[row, column]
    batch_mean /= n
    for row in range(n):
        deviation = batch[row, column] - batch_mean
        squares += deviation * deviation
    delta = batch_mean - mean
    return mean + delta * n / total, (var * count + squares + delta * delta * count * n / total) / total


@kernel
def merge_batch(batch: Matrix64, mean: Vector64, var: Vector64, count: float) -> None:
    for column in range(batch.shape[1]):
        mean[column], var[column] = _merged(batch, column, mean[column], var[column], count)


@kernel
def merge_returns(
    returns: Vector64, rewards: Vector64, gamma: float, mean: float, var: float, count: float
) -> tuple[float, float]:
    """returns = gamma returns + rewards. Returns the mean and variance with these folded in."""
    for env in range(len(returns)):
        returns[env] = gamma * returns[env] + rewards[env]
    return _merged(returns.reshape(len(returns), 1), 0, mean, var, count)


@kernel
def scale_rewards(rewards: Vector64, scale: float, limit: float, out: Vector) -> None:
    """out = clip(rewards / scale, -limit, limit)"""
    for i in range(len(rewards)):
        out[i] = clipped(rewards[i] / scale, limit)


@kernel
def standardize(
    batch: Matrix64, mean: Vector64, var: Vector64, epsilon: float, limit: float, out: Matrix
) -> None:
    """out = clip((batch - mean) / sqrt(var + epsilon), -limit, limit)"""
    for column in range(batch.shape[1]):
        scale = math.sqrt(var[column] + epsilon)
        for row in range(batch.shape[0]):
            out[row, column] = clipped((batch[row, column] - mean[column]) / scale, limit)
