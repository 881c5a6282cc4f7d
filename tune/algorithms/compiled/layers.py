"""Layers: a torch module's weights, the arrays for a fixed number of rows, and the kernels that join them.

A layer reads `x` and writes `y`. Going back it reads `d_y`, and writes its weights' gradients and `d_x`.
`forward` and `backward` add those steps to a program. Only a layer for updates has arrays for gradients.
"""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import from_numpy, nn

from tune.algorithms.compiled.arrays import EMPTY, Scratch, zeros
from tune.algorithms.compiled.kernels import activations, lstm
from tune.algorithms.compiled.kernels.activations import IDENTITY, RELU, activate, backpropagate
from tune.algorithms.compiled.kernels.matrix import add_dots, fill_rows, product, transpose
from tune.algorithms.compiled.kernels.simd import LANES
from tune.algorithms.compiled.program import Number, Program, Slot
from tune.algorithms.compiled.weights import FlatWeights

ACTIVATIONS: dict[type[nn.Module], int] = {
    nn.Identity: IDENTITY,
    nn.Tanh: activations.TANH,
    nn.ReLU: RELU,
    nn.LeakyReLU: activations.LEAKY_RELU,
    nn.ELU: activations.ELU,
    nn.Sigmoid: activations.SIGMOID,
    nn.SiLU: activations.SILU,
    nn.GELU: activations.GELU,
}
# In `predict`, a row's result does not depend on how many rows there are. A `target` only goes forwards.
Use = Literal["predict", "rollout", "target", "update"]
_ROWS_WORTH_TRANSPOSING = 16
_LONG_DOT_PRODUCT = 128
_FEWEST_WEIGHTS_FOR_BLAS, _FEWEST_ROWS_FOR_BLAS = 512 * 512, 64


def _transposing_wins(weight: np.ndarray, rows: int, use: Use) -> bool:
    """Transposed weights beat short dot products, once enough rows share the cost of transposing.

    With many more rows they beat long ones too, by a tenth.
    """
    outputs, inputs = weight.shape
    enough = _ROWS_WORTH_TRANSPOSING if inputs < _LONG_DOT_PRODUCT else _LONG_DOT_PRODUCT
    return use != "predict" and rows >= enough and outputs >= LANES


def blas_wins(weight: np.ndarray, rows: int) -> bool:
    """BLAS packs its operands, which pays once they outgrow the cache. It follows torch's number of threads."""
    return rows >= _FEWEST_ROWS_FOR_BLAS and weight.size >= _FEWEST_WEIGHTS_FOR_BLAS


class Signal(NamedTuple):
    """What passes from one layer to the next. The `gradient` is empty where none is needed."""

    value: np.ndarray
    gradient: np.ndarray = EMPTY
    from_relu: bool = False


class Dense:
    """z = x weight^T + bias, and y = f(z).

    A ReLU is folded into the products: it has no z apart from y, and the layer after it applies its derivative.
    """

    def __init__(
        self,
        weights: FlatWeights,
        linear: nn.Linear,
        activation: type[nn.Module],
        source: Signal,
        use: Use,
        output: Signal,
        scratch: Scratch,
    ) -> None:
        self.parameters = [linear.weight, linear.bias]
        self._weight, self._bias = map(weights.value, self.parameters)
        self._d_weight, self._d_bias = map(weights.gradient, self.parameters)
        self._activation = kind = ACTIVATIONS[activation]
        self.x, self.d_x, self._gate = (
            source.value,
            source.gradient,
            source.value if source.from_relu else EMPTY,
        )
        self.y, self.d_y = output.value, output.gradient
        shape = rows, _ = self.y.shape
        self._z = zeros(*shape) if kind in activations.NEEDS_Z else self.y
        self._in_blas = use in ("update", "target") and blas_wins(self._weight, rows)
        transposes = not self._in_blas and _transposing_wins(self._weight, rows, use)
        self._transposed = scratch("transposed", *self._weight.T.shape) if transposes else EMPTY
        # Going back, a product with rows this short would leave most lanes idle.
        self._has_short_rows = transposes and self.x.shape[1] < LANES

    def forward(self, program: Program) -> None:
        x, z, kind = self.x, self._z, self._activation
        if self._in_blas:
            program.call_python(
                torch.addmm, *map(from_numpy, (self._bias, x, self._weight.T)), out=from_numpy(z)
            )
        elif self._transposed.size:
            program.call(transpose, self._weight, self._transposed)
            program.call(product, x, self._transposed, z, self._bias[None], EMPTY, False, kind == RELU)
        else:
            program.call(fill_rows, z, self._bias)
            program.call(add_dots, x, self._weight, z)
        if kind != IDENTITY and not (kind == RELU and self._transposed.size):
            program.call(activate, kind, z, self.y)

    def backward(self, program: Program, to_weights: bool, to_x: bool, adding: bool) -> None:
        """With d_z = d_y f'(z), which overwrites d_y: d_weight = d_z^T x, and d_x = (or, `adding`, +=) d_z weight."""
        d_z, d_x = self.d_y, self.d_x
        if self._activation not in (IDENTITY, RELU):
            program.call(backpropagate, self._activation, self._z, self.y, d_z)
        if to_weights:
            self._weight_gradients(program)
        if to_x and self._in_blas:
            program.call_python(
                from_numpy(d_x).addmm_, from_numpy(d_z), from_numpy(self._weight), beta=+adding
            )
            if self._gate.size:
                program.call(backpropagate, RELU, self._gate, self._gate, d_x)
        elif to_x and self._has_short_rows and not self._gate.size:
            program.call(transpose, self._weight, self._transposed)
            program.copy(d_x if adding else np.zeros_like(d_x), d_x)
            program.call(add_dots, d_z, self._transposed, d_x)
        elif to_x:
            program.call(product, d_z, self._weight, d_x, d_x if adding else EMPTY, self._gate, False, False)

    def _weight_gradients(self, program: Program) -> None:
        x, d_z = self.x, self.d_y
        if self._in_blas:
            program.call_python(torch.mm, from_numpy(d_z.T), from_numpy(x), out=from_numpy(self._d_weight))
        elif self._has_short_rows:
            program.call(product, x, d_z, self._transposed, EMPTY, EMPTY, True, False)
            program.call(transpose, self._transposed, self._d_weight)
        else:
            program.call(product, d_z, x, self._d_weight, EMPTY, EMPTY, True, False)
        ones = np.ones((1, len(x)), np.float32)
        program.call(product, ones, d_z, self._d_bias[None], EMPTY, EMPTY, False, False)

    def linear_map(self) -> tuple[list[np.ndarray], np.ndarray]:
        """After a pass back: what each weight matrix multiplied, and the gradient for the sum."""
        return [self.x], self.d_y


class Sequences(NamedTuple):
    """How the rows of an LSTM are packed, as `kernels.lstm` describes, and where their states are stored."""

    samples: np.ndarray
    bounds: np.ndarray
    n_steps: Number
    n_envs: int
    episode_starts: np.ndarray | Slot


class Lstm:
    """One layer of an `nn.LSTM`. Call `start` before `forward`."""

    def __init__(self, weights: FlatWeights, module: nn.LSTM, index: int, source: Signal, use: Use) -> None:
        self.x, self._d_x = source.value, source.gradient
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        self.parameters = [getattr(module, f"{name}_l{index}") for name in names]
        self._w_ih, self._w_hh, *self._biases = map(weights.value, self.parameters)
        self._gradients = list(map(weights.gradient, self.parameters))
        rows, size = len(self.x), module.hidden_size
        self.gates = zeros(rows, 4 * size)
        self.y, self.c, self._tanh_c, self.h_before, self._c_before = (zeros(rows, size) for _ in range(5))
        self.d_y, self._d_c = (zeros(rows, size) if use == "update" else EMPTY for _ in range(2))
        self.output = Signal(self.y, self.d_y)
        self._index, self._n_layers = index, module.num_layers
        self._transposed = [
            zeros(*each.T.shape) if _transposing_wins(each, rows, use) else EMPTY
            for each in (self._w_ih, self._w_hh)
        ]

    def start(
        self, program: Program, sequences: Sequences, hidden: np.ndarray | Slot, cell: np.ndarray | Slot
    ) -> None:
        """The stored states have the rows of (steps, layers, envs, size)."""
        self._steps = sequences.bounds, sequences.n_steps
        place = self._n_layers, sequences.n_envs, self._index
        firsts = sequences.episode_starts, sequences.samples, sequences.bounds
        program.call(lstm.load_state, hidden, *place, *firsts, self.h_before)
        program.call(lstm.load_state, cell, *place, *firsts, self._c_before)

    def forward(self, program: Program) -> None:
        program.call(lstm.project_inputs, self.x, self._w_ih, *self._biases, self._transposed[0], self.gates)
        arrays = self.gates, self.h_before, self._c_before, self.c, self._tanh_c, self.y
        program.call(lstm.forward, *self._steps, self._w_hh, self._transposed[1], *arrays)

    def backward(self, program: Program, to_weights: bool) -> None:
        """`gates` becomes their gradient."""
        arrays = self.gates, self._c_before, self._tanh_c, self.d_y, self._d_c
        program.call(lstm.backward, *self._steps, self._w_hh, *arrays)
        if to_weights:
            program.call(lstm.weight_gradients, self.x, self.h_before, self.gates, *self._gradients)
        if self._d_x.size:
            program.call(product, self.gates, self._w_ih, self._d_x, EMPTY, EMPTY, False, False)

    def linear_map(self) -> tuple[list[np.ndarray], np.ndarray]:
        return [self.x, self.h_before], self.gates
