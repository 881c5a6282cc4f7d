"""A linear layer with its activation.

Shapes: x (rows, k); weight (n, k); bias (n,); z and y (rows, n). d_v is the loss's gradient for v.
"""

from tune.algorithms.compiled.kernels.activations import activate, backpropagate
from tune.algorithms.compiled.kernels.jit import Matrix, Vector, kernel
from tune.algorithms.compiled.kernels.matrix import add_linear, fill_rows, multiply, sum_rows, transpose


@kernel
def forward(
    x: Matrix, weight: Matrix, bias: Vector, transposed: Matrix, activation: int, z: Matrix, y: Matrix
) -> None:
    """z = x weight^T + bias and y = f(z). `transposed` is scratch space (k, n), or empty."""
    if transposed.size:
        transpose(weight, transposed)
    fill_rows(z, bias)
    add_linear(x, weight, transposed, z)
    activate(activation, z.reshape(z.size), y.reshape(z.size))


@kernel
def backward(
    x: Matrix,
    weight: Matrix,
    activation: int,
    z: Matrix,
    y: Matrix,
    d_y: Matrix,
    d_weight: Matrix,
    d_bias: Vector,
    d_x: Matrix,
) -> None:
    """With d_z = d_y f'(z), which overwrites d_y:

    d_weight = d_z^T x, d_bias = the sum of d_z's rows, and d_x = d_z weight unless d_x is empty.
    """
    backpropagate(activation, z.reshape(z.size), y.reshape(z.size), d_y.reshape(z.size))
    multiply(d_y, x, d_weight, True, False)
    sum_rows(d_y, d_bias)
    if d_x.size:
        multiply(d_y, weight, d_x, False, False)
