"""Stacks of layers, and passes through them."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from torch import nn

from tune.algorithms.compiled import blas
from tune.algorithms.compiled.arrays import EMPTY
from tune.algorithms.compiled.kernels import dense
from tune.algorithms.compiled.kernels.tables import table_of
from tune.algorithms.compiled.layers import Dense, Lstm, Signal
from tune.algorithms.compiled.weights import FlatWeights


class Passes:
    """`forward` and `backward` through dense layers, each in one call. A layer comes after those it reads.

    Layers that read one signal add their gradients for it. So do all, for a gradient that is `begun`
    before `backward`. Without `to_inputs`, no gradient goes to a signal that comes from elsewhere.
    """

    def __init__(
        self,
        layers: Sequence[Dense],
        to_weights: bool = True,
        to_inputs: bool = True,
        begun: np.ndarray = EMPTY,
    ) -> None:
        made_here, written = {id(layer.arrays.d_y) for layer in layers}, {id(begun)}
        self._records: list[dense.Arrays] = []
        for layer in reversed(layers):
            record = layer.arrays if to_weights else layer.arrays._replace(d_weight=EMPTY)
            if not to_inputs and id(record.d_x) not in made_here:
                record = record._replace(d_x=EMPTY)
            if id(record.d_x) in written:
                record = record._replace(d_x_start=record.d_x)
            written.add(id(record.d_x))
            self._records.insert(0, record)
        activations = np.array([layer.activation for layer in layers], np.int64)
        large = any(layer.training and blas.wins(layer.arrays) for layer in layers)
        steps: Any = blas if large else dense
        arguments = self._records if large else table_of(self._records), activations
        self.forward, self.backward = partial(steps.forward, *arguments), partial(steps.backward, *arguments)


class Tower:
    """Any LSTM layers and then dense ones, whose `output` is `y`. Add them all before the first pass."""

    def __init__(self, weights: FlatWeights, source: Signal, training: bool, long_dots: bool = False) -> None:
        self.lstms: list[Lstm] = []
        self.dense: list[Dense] = []
        self._weights, self._training, self._long_dots = weights, training, long_dots
        self._end_at(source)

    def _end_at(self, output: Signal) -> None:
        self.output, self.y, self.d_y = output, output.value, output.gradient

    def add_lstm(self, module: nn.LSTM) -> None:
        for index in range(module.num_layers):
            self.lstms.append(Lstm(self._weights, module, index, self.output, self._training))
            self._end_at(self.lstms[-1].output)

    def add_dense(
        self, linear: Any, activation: type[nn.Module] = nn.Identity, into: Signal | None = None
    ) -> Self:
        self.dense.append(
            Dense(self._weights, linear, activation, self.output, self._training, self._long_dots, into)
        )
        self._end_at(self.dense[-1].output)
        return self

    def add_mlp(self, mlp: Iterable[nn.Module], into: Signal | None = None) -> Self:
        """Add linear layers and their activations. The last may have none, and then may write `into`."""
        modules = list(mlp)
        for linear, activation in zip(modules[::2], modules[1::2], strict=False):
            self.add_dense(linear, type(activation))
        return self.add_dense(modules[-1], into=into) if len(modules) % 2 else self

    @cached_property
    def _passes(self) -> Passes:
        return Passes(self.dense)

    @cached_property
    def _passes_to_signals(self) -> Passes:
        return Passes(self.dense, to_weights=False)

    def forward(self) -> None:
        for layer in self.lstms:
            layer.forward()
        self._passes.forward()

    def backward(self, to_weights: bool = True) -> None:
        (self._passes if to_weights else self._passes_to_signals).backward()
        for layer in self.lstms[::-1]:
            layer.backward(to_weights)
