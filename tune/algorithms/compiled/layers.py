"""Layers: a torch module's weights, the arrays for a fixed number of rows, and the kernels that join them.

A layer reads `x` and writes `y`. Going back it reads `d_y`, and writes its weights' gradients and `d_x`.
A layer that is not for training has no arrays for gradients.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import nn

from tune.algorithms.compiled.arrays import EMPTY, zeros
from tune.algorithms.compiled.kernels import activations, dense, lstm
from tune.algorithms.compiled.kernels.activations import IDENTITY, RELU
from tune.algorithms.compiled.kernels.matrix import product
from tune.algorithms.compiled.kernels.simd import LANES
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
_ROWS_WORTH_TRANSPOSING = 16
_LONG_DOT_PRODUCT = 128


def _scratch_for_transpose(
    weight: np.ndarray, rows: int, training: bool, long_dots: bool = True
) -> np.ndarray:
    """Transposed weights beat short dot products, once enough rows share the cost of transposing.

    With many more rows they beat long ones too, by a tenth. On-policy networks keep their `long_dots`, since
    the other rounding would stop an exported config from retraining to the same rewards.
    """
    outputs, inputs = weight.shape
    worth_it = inputs < _LONG_DOT_PRODUCT or (not long_dots and rows >= _LONG_DOT_PRODUCT)
    if training and rows >= _ROWS_WORTH_TRANSPOSING and outputs >= LANES and worth_it:
        return zeros(inputs, outputs)
    return EMPTY


class Signal(NamedTuple):
    """What passes from one layer to the next. The `gradient` is empty where none is needed."""

    value: np.ndarray
    gradient: np.ndarray = EMPTY
    from_relu: bool = False


class Dense:
    """A linear layer and its activation. `towers.Passes` runs it."""

    def __init__(
        self,
        weights: FlatWeights,
        linear: nn.Linear,
        activation: type[nn.Module],
        source: Signal,
        training: bool,
        long_dots: bool,
        into: Signal | None = None,
    ) -> None:
        self.parameters, self.training = [linear.weight, linear.bias], training
        self.activation = kind = ACTIVATIONS[activation]
        x, weight = source.value, weights.value(linear.weight)
        shape = len(x), len(weight)
        self.output = into or Signal(zeros(*shape), zeros(*shape) if training else EMPTY, kind == RELU)
        self.arrays = dense.Arrays(
            x=x,
            weight=weight,
            bias=weights.value(linear.bias)[None],
            transposed=_scratch_for_transpose(weight, len(x), training, long_dots),
            z=self.output.value if kind in (IDENTITY, RELU) else zeros(*shape),
            y=self.output.value,
            d_y=self.output.gradient,
            ones=np.ones((1, len(x)), np.float32),
            d_weight=weights.gradient(linear.weight),
            d_bias=weights.gradient(linear.bias)[None],
            d_x=source.gradient,
            d_x_start=EMPTY,
            gate=x if source.from_relu else EMPTY,
        )

    def linear_map(self) -> tuple[list[np.ndarray], np.ndarray]:
        """After a pass back: what each weight matrix multiplied, and the gradient for the sum."""
        return [self.arrays.x], self.arrays.d_y


class Lstm:
    """One layer of an `nn.LSTM`. Call `start` before each `forward`."""

    def __init__(
        self,
        weights: FlatWeights,
        module: nn.LSTM,
        index: int,
        source: Signal,
        training: bool,
    ) -> None:
        x, self._d_x = source.value, source.gradient
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        self.parameters = parameters = [getattr(module, f"{name}_l{index}") for name in names]
        w_ih, w_hh, b_ih, b_hh = map(weights.value, parameters)
        rows, size = len(x), module.hidden_size
        self.x = x
        self.gates = gates = zeros(rows, 4 * size)
        self.y, self.c, tanh_c, self.h_before, self._c_before = (zeros(rows, size) for _ in range(5))
        self.d_y, d_c = (zeros(rows, size) if training else EMPTY for _ in range(2))
        self.output = Signal(self.y, self.d_y)
        self._index, self._w_ih, self._w_hh = index, w_ih, w_hh
        self._bounds = np.array([0, rows])
        self._transposed = _scratch_for_transpose(w_hh, rows, training)
        self._forward_arrays = gates, self.h_before, self._c_before, self.c, tanh_c, self.y
        self._backward_arrays = gates, self._c_before, tanh_c, self.d_y, d_c
        self._project_inputs = partial(
            lstm.project_inputs, x, w_ih, b_ih, b_hh, _scratch_for_transpose(w_ih, rows, training), gates
        )
        d_w_ih, d_w_hh, d_b_ih, d_b_hh = map(weights.gradient, parameters)
        self._weight_gradients = partial(
            lstm.weight_gradients, x, self.h_before, gates, d_w_ih, d_w_hh, d_b_ih, d_b_hh
        )

    def start(
        self,
        hidden: np.ndarray,
        cell: np.ndarray,
        episode_starts: np.ndarray,
        first_samples: np.ndarray,
        bounds: np.ndarray,
    ) -> None:
        """Set the packed sequences, and their first states from arrays of (samples, layers, size)."""
        self._bounds = bounds
        lstm.load_state(hidden, self._index, episode_starts, first_samples, self.h_before)
        lstm.load_state(cell, self._index, episode_starts, first_samples, self._c_before)

    def forward(self) -> None:
        self._project_inputs()
        # A time step of one or two rows only streams the weights, and both passes can share one copy.
        wide = len(self.y) > 2 * (len(self._bounds) - 1)
        lstm.forward(self._bounds, self._w_hh, self._transposed if wide else EMPTY, *self._forward_arrays)

    def linear_map(self) -> tuple[list[np.ndarray], np.ndarray]:
        return [self.x, self.h_before], self.gates

    def backward(self, to_weights: bool = True) -> None:
        """`gates` becomes their gradient."""
        lstm.backward(self._bounds, self._w_hh, *self._backward_arrays)
        if to_weights:
            self._weight_gradients()
        if self._d_x.size:
            product(self.gates, self._w_ih, self._d_x, EMPTY, EMPTY, False, False)
