"""The critics of SAC, TQC and TD3, for a fixed number of rows."""

from typing import Any

import numpy as np

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels.temporal_difference import join
from tune.algorithms.compiled.layers import Signal
from tune.algorithms.compiled.towers import Passes, Tower
from tune.algorithms.compiled.weights import FlatWeights


class Critics:
    """`outputs` and `d_outputs` are (critics, rows, quantiles).

    `values` and `d_values` are views of them, (critics, rows), for critics that have no quantiles.
    """

    def __init__(self, networks: list[Any], weights: FlatWeights, rows: int) -> None:
        shape = rows, int(networks[0][0].in_features)
        self._inputs = Signal(zeros(*shape), zeros(*shape))
        self.outputs, self.d_outputs = zeros(2, len(networks), rows, int(networks[0][-1].out_features))
        self.values, self.d_values = (
            array.reshape(len(networks), -1) for array in (self.outputs, self.d_outputs)
        )
        layers = [
            layer
            for network, *output in zip(networks, self.outputs, self.d_outputs, strict=True)
            for layer in Tower(weights, self._inputs, training=True).add_mlp(network, Signal(*output)).dense
        ]
        self._to_weights, self._to_inputs = Passes(layers, to_inputs=False), Passes(layers, to_weights=False)

    def forward(self, features: np.ndarray, actions: np.ndarray) -> None:
        join(features, actions, self._inputs.value)
        self._to_weights.forward()

    def backward(self) -> None:
        """Turn `d_outputs` into the weights' gradients."""
        self._to_weights.backward()

    def backward_to_actions(self, d_actions: np.ndarray) -> None:
        self._to_inputs.backward()
        d_actions[:] = self._inputs.gradient[:, -d_actions.shape[1] :]
