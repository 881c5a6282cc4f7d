"""Matrix products and other operations on whole float32 matrices."""

from tune.algorithms.compiled.kernels.jit import Matrix, Vector, inlined, kernel
from tune.algorithms.compiled.kernels.simd import LANES
from tune.algorithms.compiled.kernels.tiles import dot_band, product_band, transpose_tile

# Each tile has 8 to 12 accumulators: enough to keep two FMA units busy, and few enough for 16 registers.
_product_6, _product_4 = product_band(6, 2), product_band(4, 2)
_product_2, _product_1 = product_band(2, 4), product_band(1, 8)
_dot_3, _dot_2, _dot_1 = dot_band(3, 4), dot_band(2, 4), dot_band(1, 8)

# Rows of b for each pass over c: few enough that they stay in the cache.
_DEPTH = 128


@kernel
def multiply(a: Matrix, b: Matrix, c: Matrix, transpose_a: bool, accumulate: bool) -> None:
    """c (m, n) = a (m, k) b (k, n). With `transpose_a`, a is (k, m). With `accumulate`, add to c."""
    m, k = c.shape[0], b.shape[0]
    for start in range(0, k, _DEPTH):
        stop, add = min(start + _DEPTH, k), accumulate or start > 0
        row = 0
        while row < m:
            left = m - row
            if left >= 6 and left != 8:
                _product_6(a, b, c, transpose_a, row, start, stop, add)
                row += 6
            elif left >= 4:
                _product_4(a, b, c, transpose_a, row, start, stop, add)
                row += 4
            elif left >= 2:
                _product_2(a, b, c, transpose_a, row, start, stop, add)
                row += 2
            else:
                _product_1(a, b, c, transpose_a, row, start, stop, add)
                row += 1


@kernel
def add_dots(a: Matrix, b: Matrix, c: Matrix) -> None:
    """c (m, n) += a (m, k) b (n, k)^T. A row's result does not depend on how many rows there are."""
    row = 0
    while row < c.shape[0]:
        left = c.shape[0] - row
        if left >= 3 and left != 4:
            _dot_3(a, b, c, row)
            row += 3
        elif left >= 2:
            _dot_2(a, b, c, row)
            row += 2
        else:
            _dot_1(a, b, c, row)
            row += 1


@kernel
def transpose(source: Matrix, target: Matrix) -> None:
    """target (n, m) = source (m, n)^T"""
    m, n = source.shape
    tiled_m, tiled_n = m - m % LANES, n - n % LANES
    for column in range(0, tiled_n, LANES):
        for row in range(0, tiled_m, LANES):
            transpose_tile(source, target, row, column)
    for row in range(m):
        for column in range(tiled_n if row < tiled_m else 0, n):
            target[column, row] = source[row, column]


@inlined
def add_linear(x: Matrix, weight: Matrix, transposed: Matrix, out: Matrix) -> None:
    """out (rows, n) += x (rows, k) weight (n, k)^T, by way of `transposed` (k, n) unless that is empty."""
    if transposed.size:
        multiply(x, transposed, out, False, True)
    else:
        add_dots(x, weight, out)


@inlined
def fill_rows(matrix: Matrix, values: Vector) -> None:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            matrix[row, column] = values[column]


@inlined
def sum_rows(matrix: Matrix, total: Vector) -> None:
    for column in range(matrix.shape[1]):
        total[column] = 0.0
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            total[column] += matrix[row, column]
