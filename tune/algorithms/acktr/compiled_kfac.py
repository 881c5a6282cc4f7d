"""Compiled steps for a `KFAC` optimiser, on that optimiser's own settings and state."""

import math
from typing import Any

import numpy as np
import torch

from tune.algorithms.acktr.blocks import KroneckerBlock, eigendecompose
from tune.algorithms.acktr.kfac import KFAC
from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import eigen, kfac
from tune.algorithms.compiled.kernels.optimizers import norm
from tune.algorithms.compiled.layers import Dense, Lstm
from tune.algorithms.compiled.weights import FlatWeights

_WIDEST_IN_CACHE = 280  # LAPACK decomposes larger factors more quickly


class _Factor:
    """`groups` running second moments of `size` numbers each, and their eigendecompositions."""

    def __init__(self, groups: int, size: int) -> None:
        self.moments, self.basis, self.inverse = (zeros(groups, size, size) for _ in range(3))
        self.values = np.zeros((groups, size))
        self._scratch, self._pairs, self._beside = zeros(size, size), zeros(4 * size), np.zeros(size)

    def average(self, rows: np.ndarray, scale: float, weight: float) -> None:
        grouped = rows.reshape(len(rows), len(self.moments), -1)
        for group, moments in enumerate(self.moments):
            kfac.average_moments(
                np.ascontiguousarray(grouped[:, group]), scale, weight, self._scratch, moments
            )

    def decompose(self) -> None:
        for moments, values, basis, inverse in zip(
            self.moments, self.values, self.basis, self.inverse, strict=True
        ):
            small = len(moments) <= _WIDEST_IN_CACHE
            if not (small and eigen.decompose(moments, self._pairs, self._beside, values, basis, inverse)):
                values[:], basis[:] = (part.numpy() for part in eigendecompose(torch.from_numpy(moments)))
                inverse[:] = basis.T


class _Kronecker:
    """`KroneckerBlock` on arrays. It takes over what `state` holds, and leaves views in its place."""

    def __init__(self, block: KroneckerBlock, state: dict[str, Any], weights: FlatWeights) -> None:
        self.first_parameter, self._n_biases = block.parameters[0], block.n_biases
        self._gradients = [weights.gradient(part).reshape(block.n_outputs, -1) for part in block.parameters]
        size, width = block.n_outputs // block.groups, sum(block.widths)
        self._inputs, self._outputs = _Factor(1, width), _Factor(block.groups, size)
        self._damped, self._groups = (zeros(block.groups, size, width) for _ in range(2))
        self._matrix, self._scratch = self._groups.reshape(-1, width), zeros(size, width)
        self._columns = np.split(self._matrix, np.cumsum(block.widths[:-1]), axis=1)
        arrays = {
            "input_factor": self._inputs.moments[0],
            "output_factor": self._outputs.moments,
            "input_basis": self._inputs.basis[0],
            "output_basis": self._outputs.basis,
            "damped_eigenvalues": self._damped,
        }
        self.state = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for name in self.state.keys() & state.keys():
            state[name] = self.state[name].copy_(state[name])
        self._inputs.inverse[0] = self._inputs.basis[0].T

    def average(self, layer: Dense | Lstm, weight: float) -> None:
        inputs, gradients = layer.linear_map()
        rows = len(gradients)
        self._inputs.average(
            np.hstack([*inputs, np.ones((rows, self._n_biases), np.float32)]), 1 / rows, weight
        )
        self._outputs.average(gradients, rows, weight)

    def decompose(self, damping: float) -> None:
        self._inputs.decompose()
        self._outputs.decompose()
        outputs, inputs = self._outputs.values.astype(np.float32), self._inputs.values.astype(np.float32)
        np.multiply(outputs[:, :, None], inputs, out=self._damped)
        self._damped += damping

    def precondition(self) -> float:
        """Turn the layer's gradient g into v, and return v . g."""
        for columns, gradient in zip(self._columns, self._gradients, strict=True):
            columns[:] = gradient
        product, inputs = 0.0, self._inputs
        for matrix, basis, damped in zip(self._groups, self._outputs.basis, self._damped, strict=True):
            kfac.change_basis(basis, True, inputs.basis[0], self._scratch, matrix)
            product += kfac.divide(matrix, damped)
            kfac.change_basis(basis, False, inputs.inverse[0], self._scratch, matrix)
        for columns, gradient in zip(self._columns, self._gradients, strict=True):
            gradient[:] = columns
        return product


class CompiledKFAC:
    """For the policies that the engine covers, where only `log_std` is outside the Kronecker blocks."""

    def __init__(self, optimizer: KFAC, weights: FlatWeights) -> None:
        self._optimizer, self._weights = optimizer, weights
        blocks, state = optimizer.layers.blocks, optimizer.state
        self._kronecker = {
            block.parameters[0]: _Kronecker(block, state[block.parameters[0]], weights)
            for block in blocks
            if isinstance(block, KroneckerBlock)
        }
        self._diagonal = [block for block in blocks if not isinstance(block, KroneckerBlock)]
        self._velocity = zeros(len(weights.values))
        for parameter in weights.parameters:
            view = torch.from_numpy(weights.part(self._velocity, parameter))
            state[parameter]["velocity"] = view.copy_(state[parameter].get("velocity", view))
        self._last_velocity = view

    def serves(self, optimizer: KFAC, weights: FlatWeights) -> bool:
        """False once the weights, the optimiser or its state have been replaced."""
        return (
            optimizer is self._optimizer
            and weights is self._weights
            and optimizer.state[weights.parameters[-1]].get("velocity") is self._last_velocity
        )

    def update_curvature(self, layers: list[Dense | Lstm]) -> None:
        """After the Fisher loss has gone back through the layers."""
        optimizer, weight = self._optimizer, self._optimizer.averaging_weight
        for layer in layers:
            block = self._kronecker[layer.parameters[0]]
            block.average(layer, weight)
            if optimizer.decomposes_now:
                block.decompose(optimizer.damping)
            optimizer.state[block.first_parameter].update(block.state)
        for diagonal in self._diagonal:
            state = optimizer.state[diagonal.parameters[0]]
            diagonal.average(state, [], 0, weight)
            diagonal.decompose(state, optimizer.damping)

    def step(self) -> None:
        optimizer, weights = self._optimizer, self._weights
        if optimizer.is_cold:
            limit = math.inf if optimizer.max_grad_norm is None else optimizer.max_grad_norm
            scale, momentum, rate = optimizer.plan_step(None)
            scale *= min(limit / (norm(weights.gradients) + 1e-6), 1.0)
        else:
            product = sum(block.precondition() for block in self._kronecker.values())
            for (parameter,) in (block.parameters for block in self._diagonal):
                damped = optimizer.state[parameter]["damped_eigenvalues"].numpy()
                product += kfac.divide(weights.gradient(parameter).reshape(1, -1), damped.reshape(1, -1))
            scale, momentum, rate = optimizer.plan_step(product)
        kfac.descend(weights.values, weights.gradients, self._velocity, scale, momentum, rate)
        if not math.isfinite(weights.values.sum()):
            raise FloatingPointError("The weights are not finite")
