"""The eigendecomposition of a symmetric matrix: Householder reflections, then implicit QL (Wilkinson).

On K-FAC's factors, which fit the cache, it is quicker than LAPACK.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO, f32, multiply_add
from tune.algorithms.compiled.kernels.jit import Matrix, Vector, Vector64, inlined, kernel
from tune.algorithms.compiled.kernels.matrix import multiply, transpose_into
from tune.algorithms.compiled.kernels.simd import WIDEST_LANES

_ROUNDING = 2.0**-24
_NEGLIGIBLE = 1e-10  # of the largest entry; far below rounding, and far above subnormal numbers
_MOST_SWEEPS = 60


@inlined
def _whole_vectors(columns: int, most: int) -> int:
    return min(-(-columns // WIDEST_LANES) * WIDEST_LANES, most)


@inlined
def _tridiagonalize(matrix: Matrix, scratch: Vector, diagonal: Vector64, beside: Vector64) -> None:
    """From the last row up, reflect by I - v v^T, and leave v in that row. `beside[i]` joins i and i + 1."""
    n = len(matrix)
    for i in range(n - 1, 0, -1):
        width = _whole_vectors(i, n)
        pairs = scratch[: 4 * width].reshape(4, width)
        v, q, minus_q, minus_v = pairs[0], pairs[1], pairs[2], pairs[3]
        row, squares = matrix[i], 0.0
        for j in range(i):
            squares += row[j] * float(row[j])
        length = math.copysign(math.sqrt(squares), row[i - 1])
        diagonal[i], beside[i - 1] = row[i], -length
        scale = 1 / math.sqrt(squares + length * row[i - 1]) if abs(length) > _NEGLIGIBLE else 0.0
        row[i - 1] += length
        for j in range(width):
            v[j] = row[j] = f32(scale) * row[j] if j < i else ZERO
        # With p = A v and q = p - (v . p / 2) v, the reflected A is A - v q^T - q v^T.
        multiply(pairs[:1], matrix[:i], pairs[1:2], False, False)
        half_dot = 0.0
        for j in range(i):
            half_dot += 0.5 * v[j] * q[j]
        for j in range(width):
            q[j] = q[j] - f32(half_dot) * v[j] if j < i else ZERO
            minus_q[j], minus_v[j] = -q[j], -v[j]
        multiply(pairs[:2], pairs[2:], matrix[:i], True, True)
    diagonal[0], beside[n - 1] = matrix[0, 0], 0.0


@inlined
def _multiply_reflections(reflections: Matrix, scratch: Vector, basis: Matrix) -> None:
    n = len(basis)
    for i in range(n):
        for j in range(n):
            basis[i, j] = ONE if i == j else ZERO
    for i in range(1, n):
        width = _whole_vectors(i, n)
        pairs = scratch[: 4 * width].reshape(4, width)
        multiply(reflections[i : i + 1], basis[:i], pairs[:1], False, False)
        for j in range(width):
            pairs[0, j] = -pairs[0, j]
        multiply(reflections[i : i + 1], pairs[:1], basis[:i], True, True)


@inlined
def _rotate(vectors: Matrix, i: int, cosine: float, sine: float) -> None:
    for j in range(vectors.shape[1]):
        upper, lower = vectors[i, j], vectors[i + 1, j]
        vectors[i, j] = multiply_add(cosine, upper, -sine * lower)
        vectors[i + 1, j] = multiply_add(sine, upper, cosine * lower)


@inlined
def _diagonalize(diagonal: Vector64, beside: Vector64, vectors: Matrix) -> bool:
    """Sweep each unreduced block with plane rotations, shifted by its corner's nearer eigenvalue."""
    n = len(diagonal)
    for top in range(n):
        for sweep in range(_MOST_SWEEPS + 1):
            end = top
            while end < n - 1 and abs(beside[end]) > (
                _ROUNDING * (abs(diagonal[end]) + abs(diagonal[end + 1])) + _NEGLIGIBLE
            ):
                end += 1
            if end == top:
                break
            if sweep == _MOST_SWEEPS:
                return False
            gap = (diagonal[top + 1] - diagonal[top]) / (2 * beside[top])
            shift = diagonal[top] - beside[top] / (gap + math.copysign(math.sqrt(gap * gap + 1), gap))
            pivot, sine, cosine, moved = diagonal[end] - shift, 1.0, 1.0, 0.0
            for i in range(end - 1, top - 1, -1):
                bulge, kept = sine * beside[i], cosine * beside[i]
                beside[i + 1] = radius = math.sqrt(bulge * bulge + pivot * pivot)
                sine, cosine = bulge / radius, pivot / radius
                lower = diagonal[i + 1] - moved
                mixed = (diagonal[i] - lower) * sine + 2 * cosine * kept
                moved, pivot = sine * mixed, cosine * mixed - kept
                diagonal[i + 1] = lower + moved
                _rotate(vectors, i, f32(cosine), f32(sine))
            diagonal[top] -= moved
            beside[top], beside[end] = pivot, 0.0
    return True


@kernel
def decompose(
    factor: Matrix, scratch: Vector, beside: Vector64, values: Vector64, basis: Matrix, inverse: Matrix
) -> bool:
    """factor = basis diag(values) inverse, for a positive semi-definite factor (n, n). Returns whether it could.

    The values are in no order, and not below zero. `scratch` (4 n,) and `beside` (n,) are to work in.
    """
    n, largest = len(factor), 1e-30
    for i in range(n):
        largest = max(largest, factor[i, i])
    for i in range(n):
        for j in range(n):
            inverse[i, j] = f32(1 / largest) * factor[i, j]
    _tridiagonalize(inverse, scratch, values, beside)
    _multiply_reflections(inverse, scratch, basis)
    transpose_into(basis, inverse)
    found = _diagonalize(values, beside, inverse)
    transpose_into(inverse, basis)
    for i in range(n):
        found &= math.isfinite(values[i])
        values[i] = largest * max(values[i], 0.0)
    return found
