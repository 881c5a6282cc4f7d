"""Matrix products and other operations on whole float32 matrices."""

from tune.algorithms.compiled.kernels.jit import Matrix, Vector, inlined, kernel, linked
from tune.algorithms.compiled.kernels.simd import LANES, WIDEST_LANES
from tune.algorithms.compiled.kernels.tiles import dot_band, product_band, transpose_tile

# A tile has enough accumulators to keep two FMA units busy, and few enough for the 16 or 32 registers.
_VECTORS = WIDEST_LANES // 4
_product_6, _product_4 = product_band(6, _VECTORS), product_band(4, _VECTORS)
_product_2, _product_1 = product_band(2, 4), product_band(1, 16 // _VECTORS)
_DOT_ROWS = 8 if WIDEST_LANES > LANES else 3
_dot_most = dot_band(_DOT_ROWS, 4, stacked=WIDEST_LANES > LANES)
_dot_2, _dot_1 = dot_band(2, 4), dot_band(1, 8)

# Rows of b for each pass over c: few enough that they stay in the cache.
_DEPTH = 128


@kernel
def product(
    a: Matrix, b: Matrix, c: Matrix, start: Matrix, gate: Matrix, transpose_a: bool, rectify: bool
) -> None:
    """c (m, n) = start + a (m, k) b (k, n). With `transpose_a`, a is (k, m).

    `start` is (m, n), one row for all, or empty. `rectify` then applies a ReLU, and a `gate` (m, n) that is
    not empty applies a ReLU's derivative: c is zero where gate <= 0. Both cost less here than in a new pass.
    If b or c has more columns than the other, those are left out.
    """
    m, k = c.shape[0], b.shape[0]
    for first in range(0, k, _DEPTH):
        last = first + _DEPTH >= k
        stop = k if last else first + _DEPTH
        so_far, closing, relu = c if first else start, gate if last else gate[:0], rectify and last
        row = 0
        while row < m:
            left = m - row
            if left >= 6 and left != 8:
                _product_6(a, b, c, so_far, closing, transpose_a, relu, row, first, stop)
                row += 6
            elif left >= 4:
                _product_4(a, b, c, so_far, closing, transpose_a, relu, row, first, stop)
                row += 4
            elif left >= 2:
                _product_2(a, b, c, so_far, closing, transpose_a, relu, row, first, stop)
                row += 2
            else:
                _product_1(a, b, c, so_far, closing, transpose_a, relu, row, first, stop)
                row += 1


_product = linked(product)


@inlined
def multiply(a: Matrix, b: Matrix, c: Matrix, transpose_a: bool, accumulate: bool) -> None:
    """c = a b, or with `accumulate` c += a b."""
    _product(a, b, c, c if accumulate else c[:0], c[:0], transpose_a, False)


@kernel
def add_dots(a: Matrix, b: Matrix, c: Matrix) -> None:
    """c (m, n) += a (m, k) b (n, k)^T. A row's result does not depend on how many rows there are."""
    row = 0
    while row < c.shape[0]:
        left = c.shape[0] - row
        if left >= _DOT_ROWS and left != 4:
            _dot_most(a, b, c, row)
            row += _DOT_ROWS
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


_add_dots, transpose_into = linked(add_dots), linked(transpose)


@inlined
def add_linear(x: Matrix, weight: Matrix, transposed: Matrix, out: Matrix) -> None:
    """out (rows, n) += x (rows, k) weight (n, k)^T, by way of `transposed` (k, n) unless that is empty."""
    if transposed.size:
        multiply(x, transposed, out, False, True)
    else:
        _add_dots(x, weight, out)


@kernel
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
