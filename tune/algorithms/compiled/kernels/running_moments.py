"""The arithmetic of VecNormalize."""

import math

from tune.algorithms.compiled.kernels.jit import Matrix64, Vector, Vector64, kernel


@kernel
def merge_batch(batch: Matrix64, mean: Vector64, var: Vector64, count: float) -> None:
    """Fold `batch` (n, d) into the `mean` and `var` (d,) of `count` earlier rows.

    With delta = batch mean - mean and total = count + n:
        mean += delta n / total
        var = (var count + batch var n + delta^2 count n / total) / total
    """
    n = batch.shape[0]
    total = count + n
    for column in range(batch.shape[1]):
        batch_mean = 0.0
        for row in range(n):
            batch_mean += batch[row, column]
        batch_mean /= n
        squares = 0.0
        for row in range(n):
            deviation = batch[row, column] - batch_mean
            squares += deviation * deviation
        delta = batch_mean - mean[column]
        mean[column] += delta * n / total
        var[column] = (var[column] * count + squares + delta * delta * count * n / total) / total


@kernel
def standardize(
    batch: Matrix64, mean: Vector64, var: Vector64, centre: bool, epsilon: float, limit: float, out: Vector
) -> None:
    """out (n d,) = clip((batch (n, d) - mean) / sqrt(var + epsilon), -limit, limit). NaN stays NaN."""
    width = batch.shape[1]
    for column in range(width):
        shift = mean[column] if centre else 0.0
        scale = math.sqrt(var[column] + epsilon)
        for row in range(batch.shape[0]):
            value = (batch[row, column] - shift) / scale
            out[row * width + column] = limit if value > limit else -limit if value < -limit else value
