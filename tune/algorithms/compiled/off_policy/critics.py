"""The critics of SAC, TQC and TD3, for a fixed number of rows."""

from typing import Any

import numpy as np

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.layers import Signal
from tune.algorithms.compiled.off_policy.parts import NewTower
from tune.algorithms.compiled.program import Program


class Critics:
    """`outputs` and `d_outputs` are (critics, rows, quantiles).

    `values` and `d_values` are views of them, (critics, rows), for critics that have no quantiles.
    """

    def __init__(self, networks: list[Any], new_tower: NewTower, rows: int) -> None:
        shape = rows, int(networks[0][0].in_features)
        self._inputs = Signal(zeros(*shape), zeros(*shape))
        self.outputs, self.d_outputs = zeros(2, len(networks), rows, int(networks[0][-1].out_features))
        self.values, self.d_values = (
            array.reshape(len(networks), -1) for array in (self.outputs, self.d_outputs)
        )
        self._towers = [
            new_tower(self._inputs).add_mlp(network, Signal(*output))
            for network, *output in zip(networks, self.outputs, self.d_outputs, strict=True)
        ]

    def forward(self, program: Program, features: np.ndarray, actions: np.ndarray) -> None:
        program.copy(features, self._inputs.value[:, : features.shape[1]])
        program.copy(actions, self._inputs.value[:, features.shape[1] :])
        for tower in self._towers:
            tower.forward(program)

    def backward(self, program: Program) -> None:
        """Turn `d_outputs` into the weights' gradients."""
        for tower in self._towers[::-1]:
            tower.backward(program, to_source=False)

    def backward_to_actions(self, program: Program, d_actions: np.ndarray) -> None:
        for count, tower in enumerate(self._towers[::-1]):
            tower.backward(program, to_weights=False, adding=count > 0)
        program.copy(self._inputs.gradient[:, -d_actions.shape[1] :], d_actions)
