"""The arithmetic of K-FAC. `acktr.blocks.KroneckerBlock` has the notation."""

from tune.algorithms.compiled.kernels.elementwise import f32
from tune.algorithms.compiled.kernels.jit import Matrix, Vector, kernel, summing_kernel
from tune.algorithms.compiled.kernels.matrix import multiply
from tune.algorithms.compiled.kernels.optimizers import flush


@kernel
def average_moments(rows: Matrix, scale: float, weight: float, scratch: Matrix, factor: Matrix) -> None:
    """factor += weight (scale rows^T rows - factor)"""
    multiply(rows, rows, scratch, True, False)
    for i in range(factor.shape[0]):
        for j in range(factor.shape[1]):
            factor[i, j] = flush(f32(1 - weight) * factor[i, j] + f32(weight * scale) * scratch[i, j])


@kernel
def change_basis(left: Matrix, transpose_left: bool, right: Matrix, scratch: Matrix, matrix: Matrix) -> None:
    """matrix = left matrix right"""
    multiply(matrix, right, scratch, False, False)
    multiply(left, scratch, matrix, transpose_left, False)


@summing_kernel
def divide(rotated: Matrix, damped_eigenvalues: Matrix) -> float:
    """rotated /= damped_eigenvalues. Returns the sum of the old values times the new, which is v . g."""
    total = 0.0
    for i in range(rotated.shape[0]):
        row_total = f32(0)
        for j in range(rotated.shape[1]):
            scaled = rotated[i, j] / damped_eigenvalues[i, j]
            row_total += scaled * rotated[i, j]
            rotated[i, j] = scaled
        total += row_total
    return total


@kernel
def descend(
    weights: Vector, direction: Vector, velocity: Vector, scale: float, momentum: float, rate: float
) -> None:
    """velocity = momentum velocity + scale direction, and weights -= rate velocity."""
    for i in range(len(weights)):
        velocity[i] = flush(f32(momentum) * velocity[i] + f32(scale) * direction[i])
        weights[i] -= f32(rate) * velocity[i]
