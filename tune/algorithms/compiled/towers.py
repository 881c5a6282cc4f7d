"""Stacks of layers."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

from torch import nn

from tune.algorithms.compiled.arrays import EMPTY, Scratch, zeros
from tune.algorithms.compiled.layers import Dense, Lstm, Signal, Use
from tune.algorithms.compiled.program import Program
from tune.algorithms.compiled.weights import FlatWeights


class Tower:
    """Any LSTM layers and then dense ones, whose `output` is `y`.

    Towers that are given one `scratch` must run one after the other, forwards and backwards. They then share
    what only the next layer reads: the hidden layers' gradients, and in a target their values.
    """

    def __init__(
        self, weights: FlatWeights, source: Signal, use: Use, scratch: Scratch | None = None
    ) -> None:
        self.lstms: list[Lstm] = []
        self.dense: list[Dense] = []
        self._weights, self._use = weights, use
        self._shares, self._scratch = scratch is not None, scratch or Scratch()
        self._end_at(source)

    def _end_at(self, output: Signal) -> None:
        self.output, self.y, self.d_y = output, output.value, output.gradient

    def add_lstm(self, module: nn.LSTM) -> None:
        for index in range(module.num_layers):
            self.lstms.append(Lstm(self._weights, module, index, self.output, self._use))
            self._end_at(self.lstms[-1].output)

    def _new_signal(self, linear: Any, activation: type[nn.Module], is_hidden: bool) -> Signal:
        shape = len(self.y), int(linear.out_features)
        # A layer's input and output must differ, so there are two arrays of each shape.
        passing = partial(self._scratch, len(self.dense) % 2) if is_hidden and self._shares else zeros
        value = passing(*shape) if self._use == "target" else zeros(*shape)
        return Signal(value, passing(*shape) if self._use == "update" else EMPTY, activation is nn.ReLU)

    def add_dense(
        self, linear: Any, activation: type[nn.Module] = nn.Identity, into: Signal | None = None
    ) -> Self:
        output = into or self._new_signal(linear, activation, is_hidden=False)
        self.dense.append(
            Dense(self._weights, linear, activation, self.output, self._use, output, self._scratch)
        )
        self._end_at(output)
        return self

    def add_mlp(self, mlp: Iterable[nn.Module], into: Signal | None = None) -> Self:
        """Add linear layers and their activations. The last may have none, and then may write `into`."""
        modules = list(mlp)
        for linear, activation in zip(modules[::2], modules[1::2], strict=False):
            output = self._new_signal(linear, type(activation), is_hidden=activation is not modules[-1])
            self.add_dense(linear, type(activation), output)
        return self.add_dense(modules[-1], into=into) if len(modules) % 2 else self

    def forward(self, program: Program) -> None:
        layers: list[Lstm | Dense] = [*self.lstms, *self.dense]
        for layer in layers:
            layer.forward(program)

    def backward(
        self, program: Program, to_weights: bool = True, to_source: bool = True, adding: bool = False
    ) -> None:
        """The source gets a gradient if it has an array for one. `adding` is for a source that others read too."""
        for layer in self.dense[::-1]:
            is_first = layer is self.dense[0]
            to_x = bool(layer.d_x.size) and (to_source or not is_first)
            layer.backward(program, to_weights, to_x, adding and is_first)
        for lstm in self.lstms[::-1]:
            lstm.backward(program, to_weights)
