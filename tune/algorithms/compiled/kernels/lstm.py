"""One LSTM layer over packed sequences, with torch's gate order.

    i, f, g, o = sigmoid, sigmoid, tanh, sigmoid of (x W_ih^T + b_ih + h_before W_hh^T + b_hh)
    c = f c_before + i g
    h = o tanh(c)

Rows are packed as in torch's PackedSequence: time step t has rows bounds[t] to bounds[t + 1], one for each
sequence that is still running, longest sequence first. There is no padding.

Shapes: x (rows, k); gates (rows, 4 n); h, c, tanh_c, h_before and c_before (rows, n). d_v is the loss's
gradient for v.
"""

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO, f32, multiply_add, sigmoid, tanh
from tune.algorithms.compiled.kernels.jit import Indices, Matrix, Vector, inlined, kernel
from tune.algorithms.compiled.kernels.matrix import add_linear, multiply, sum_rows, transpose_into


@kernel
def load_state(
    states: Matrix,
    n_layers: int,
    n_envs: int,
    layer: int,
    episode_starts: Vector,
    samples: Indices,
    bounds: Indices,
    before: Matrix,
) -> None:
    """Give each sequence the state that was stored for its first sample, or zero at an episode start.

    `states` has the rows of (steps, layers, envs, n), and a sample is step * n_envs + env.
    """
    for row in range(bounds[1]):
        step, env = divmod(samples[row], n_envs)
        stored, keep = states[(step * n_layers + layer) * n_envs + env], f32(1 - episode_starts[samples[row]])
        for unit in range(before.shape[1]):
            before[row, unit] = keep * stored[unit]


@inlined
def _cell_forward(gates: Vector, c_before: Vector, c: Vector, tanh_c: Vector, h: Vector) -> None:
    """One row. Activates `gates` in place."""
    n = len(c)
    i, f, g, o = gates[:n], gates[n : 2 * n], gates[2 * n : 3 * n], gates[3 * n :]
    for unit in range(2 * n):
        gates[unit] = sigmoid(gates[unit])
    for unit in range(n):
        g[unit] = tanh(g[unit])
    for unit in range(n):
        o[unit] = sigmoid(o[unit])
    for unit in range(n):
        c[unit] = multiply_add(f[unit], c_before[unit], i[unit] * g[unit])
    for unit in range(n):
        tanh_c[unit] = tanh(c[unit])
    for unit in range(n):
        h[unit] = o[unit] * tanh_c[unit]


@kernel
def project_inputs(
    x: Matrix, w_ih: Matrix, b_ih: Vector, b_hh: Vector, transposed: Matrix, gates: Matrix
) -> None:
    """gates = x W_ih^T + b_ih + b_hh, for all time steps at once. `transposed` is scratch space, or empty."""
    if transposed.size:
        transpose_into(w_ih, transposed)
    for row in range(gates.shape[0]):
        for unit in range(gates.shape[1]):
            gates[row, unit] = b_ih[unit] + b_hh[unit]
    add_linear(x, w_ih, transposed, gates)


@kernel
def forward(
    bounds: Indices,
    n_steps: int,
    w_hh: Matrix,
    transposed: Matrix,
    gates: Matrix,
    h_before: Matrix,
    c_before: Matrix,
    c: Matrix,
    tanh_c: Matrix,
    h: Matrix,
) -> None:
    """Run the recurrence, after `project_inputs`, and `load_state` for the first step's rows."""
    if len(h) <= 2 * n_steps:  # A step of one or two rows only streams the weights, which both passes share.
        transposed = transposed[:0]
    if transposed.size:
        transpose_into(w_hh, transposed)
    for step in range(n_steps):
        start, stop = bounds[step], bounds[step + 1]
        if step:
            for sequence in range(stop - start):
                row, earlier = start + sequence, bounds[step - 1] + sequence
                for unit in range(h.shape[1]):
                    h_before[row, unit] = h[earlier, unit]
                for unit in range(h.shape[1]):
                    c_before[row, unit] = c[earlier, unit]
        add_linear(h_before[start:stop], w_hh, transposed, gates[start:stop])
        for row in range(start, stop):
            _cell_forward(gates[row], c_before[row], c[row], tanh_c[row], h[row])


@inlined
def _cell_backward(gates: Vector, c_before: Vector, tanh_c: Vector, d_h: Vector, d_c: Vector) -> None:
    """One row. `gates` becomes the gradient before activation, and d_c the gradient for c_before."""
    n = len(d_c)
    i, f, g, o = gates[:n], gates[n : 2 * n], gates[2 * n : 3 * n], gates[3 * n :]
    for unit in range(n):
        through_o = d_h[unit] * o[unit]
        squashed = tanh_c[unit]
        d_c[unit] += through_o * (ONE - squashed * squashed)
        o[unit] = through_o * squashed * (ONE - o[unit])
    for unit in range(n):
        through_i = d_c[unit] * i[unit]
        candidate = g[unit]
        i[unit] = through_i * candidate * (ONE - i[unit])
        g[unit] = through_i * (ONE - candidate * candidate)
    for unit in range(n):
        through_f = d_c[unit] * f[unit]
        f[unit] = through_f * c_before[unit] * (ONE - f[unit])
        d_c[unit] = through_f


@kernel
def backward(
    bounds: Indices,
    n_steps: int,
    w_hh: Matrix,
    gates: Matrix,
    c_before: Matrix,
    tanh_c: Matrix,
    d_h: Matrix,
    d_c: Matrix,
) -> None:
    """Backpropagate through time. `gates` becomes d_gates; d_h is used up; d_c is scratch space."""
    for sequence in range(bounds[1]):
        for unit in range(d_c.shape[1]):
            d_c[sequence, unit] = ZERO
    for step in range(n_steps - 1, -1, -1):
        start, stop = bounds[step], bounds[step + 1]
        for row in range(start, stop):
            _cell_backward(gates[row], c_before[row], tanh_c[row], d_h[row], d_c[row - start])
        if step:
            earlier = bounds[step - 1]
            multiply(gates[start:stop], w_hh, d_h[earlier : earlier + stop - start], False, True)


@kernel
def weight_gradients(
    x: Matrix,
    h_before: Matrix,
    d_gates: Matrix,
    d_w_ih: Matrix,
    d_w_hh: Matrix,
    d_b_ih: Vector,
    d_b_hh: Vector,
) -> None:
    """d_W_ih = d_gates^T x and d_W_hh = d_gates^T h_before."""
    multiply(d_gates, x, d_w_ih, True, False)
    multiply(d_gates, h_before, d_w_hh, True, False)
    sum_rows(d_gates, d_b_ih)
    for unit in range(len(d_b_hh)):
        d_b_hh[unit] = d_b_ih[unit]
