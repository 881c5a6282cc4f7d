"""Linear layers with their activations, any number in one call. d_v is the loss's gradient for v.

A ReLU is folded into the products: it has no z apart from y, and the layer after it applies its derivative.
"""

from typing import NamedTuple

from tune.algorithms.compiled.kernels.activations import RELU, activate, backpropagate
from tune.algorithms.compiled.kernels.jit import Indices, Matrix, kernel
from tune.algorithms.compiled.kernels.matrix import add_dots, fill_rows, multiply, product, transpose
from tune.algorithms.compiled.kernels.simd import LANES
from tune.algorithms.compiled.kernels.tables import Table, matrix_at


class Arrays(NamedTuple):
    """One layer's record in a table."""

    x: Matrix  # (rows, k)
    weight: Matrix  # (n, k)
    bias: Matrix  # (1, n)
    transposed: Matrix  # scratch space (k, n), or empty
    z: Matrix  # (rows, n)
    y: Matrix
    d_y: Matrix
    ones: Matrix  # (1, rows)
    d_weight: Matrix  # empty if it is not wanted
    d_bias: Matrix
    d_x: Matrix  # empty if it is not wanted
    d_x_start: Matrix  # d_x if the layer adds to that, and else empty
    gate: Matrix  # x if that came from a ReLU, and else empty


X, WEIGHT, BIAS, TRANSPOSED, Z, Y, D_Y, ONES, D_WEIGHT, D_BIAS, D_X, D_X_START, GATE = range(
    len(Arrays._fields)
)


@kernel
def forward(table: Table, activations: Indices) -> None:
    """For each layer: z = x weight^T + bias and y = f(z)."""
    for layer, activation in enumerate(activations):
        x, weight, bias = (
            matrix_at(table, layer, X),
            matrix_at(table, layer, WEIGHT),
            matrix_at(table, layer, BIAS),
        )
        transposed, z = matrix_at(table, layer, TRANSPOSED), matrix_at(table, layer, Z)
        if transposed.size:
            transpose(weight, transposed)
            product(x, transposed, z, bias, z[:0], False, activation == RELU)
        else:
            fill_rows(z, bias[0])
            add_dots(x, weight, z)
        if activation != RELU or not transposed.size:
            activate(activation, z.reshape(z.size), matrix_at(table, layer, Y).reshape(z.size))


@kernel
def backward(table: Table, activations: Indices) -> None:
    """For each layer, from the last, with d_z = d_y f'(z), which overwrites d_y:

    d_weight = d_z^T x, d_bias = ones d_z, and d_x = d_x_start + d_z weight.
    """
    for layer in range(len(activations) - 1, -1, -1):
        x, d_z, d_x = matrix_at(table, layer, X), matrix_at(table, layer, D_Y), matrix_at(table, layer, D_X)
        d_weight, transposed = matrix_at(table, layer, D_WEIGHT), matrix_at(table, layer, TRANSPOSED)
        if activations[layer] != RELU:
            z, y = matrix_at(table, layer, Z), matrix_at(table, layer, Y)
            backpropagate(activations[layer], z.reshape(z.size), y.reshape(z.size), d_z.reshape(z.size))
        if d_weight.size:
            if transposed.size and x.shape[1] < LANES:  # rows this short would leave most lanes idle
                multiply(x, d_z, transposed, True, False)
                transpose(transposed, d_weight)
            else:
                multiply(d_z, x, d_weight, True, False)
            multiply(matrix_at(table, layer, ONES), d_z, matrix_at(table, layer, D_BIAS), False, False)
        if d_x.size:
            start, gate = matrix_at(table, layer, D_X_START), matrix_at(table, layer, GATE)
            product(d_z, matrix_at(table, layer, WEIGHT), d_x, start, gate, False, False)
