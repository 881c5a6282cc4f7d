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
from tune.algorithms.compiled.kernels.programs import affine
from tune.algorithms.compiled.layers import Dense, Lstm
from tune.algorithms.compiled.program import Number, Program
from tune.algorithms.compiled.weights import FlatWeights

_WIDEST_IN_CACHE = 280  # LAPACK decomposes larger factors more quickly


class _Factor:
    """`groups` running second moments of `size` numbers each, and their eigendecompositions."""

    def __init__(self, groups: int, size: int) -> None:
        self.moments, self.basis, self.inverse = (zeros(groups, size, size) for _ in range(3))
        self.values = np.zeros((groups, size))
        self._scratch, self._pairs, self._beside = zeros(size, size), zeros(4 * size), np.zeros(size)

    def average(self, program: Program, rows: np.ndarray, scale: float) -> None:
        for columns, moments in zip(np.split(rows, len(self.moments), axis=1), self.moments, strict=True):
            group = columns if columns.flags.c_contiguous else zeros(*columns.shape)
            program.copy(columns, group)
            program.call(kfac.average_moments, group, scale, "averaging_weight", self._scratch, moments)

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
        self.first_parameter = block.parameters[0]
        self._gradients = [weights.gradient(part).reshape(block.n_outputs, -1) for part in block.parameters]
        size, width = block.n_outputs // block.groups, sum(block.widths)
        self._inputs, self._outputs = _Factor(1, width), _Factor(block.groups, size)
        self._damped, self._groups = (zeros(block.groups, size, width) for _ in range(2))
        self._matrix, self._scratch = self._groups.reshape(-1, width), zeros(size, width)
        self._splits = np.cumsum(block.widths[:-1])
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

    def average(self, program: Program, layer: Dense | Lstm) -> None:
        inputs, gradients = layer.linear_map()
        rows = len(gradients)
        joined = zeros(rows, self._matrix.shape[1])
        joined.fill(1)  # the last columns stay so, for the biases
        for part, columns in zip(inputs, np.split(joined, self._splits, axis=1), strict=False):
            program.copy(part, columns)
        self._inputs.average(program, joined, 1 / rows)
        self._outputs.average(program, gradients, rows)

    def decompose(self, damping: float) -> None:
        self._inputs.decompose()
        self._outputs.decompose()
        outputs, inputs = self._outputs.values.astype(np.float32), self._inputs.values.astype(np.float32)
        np.multiply(outputs[:, :, None], inputs, out=self._damped)
        self._damped += damping

    def precondition(self, program: Program, product: Number) -> Number:
        """Turn the layer's gradient g into v, and return `product` + v . g."""
        parts = list(zip(np.split(self._matrix, self._splits, axis=1), self._gradients, strict=True))
        for columns, gradient in parts:
            program.copy(gradient, columns)
        inputs = self._inputs
        for matrix, basis, damped in zip(self._groups, self._outputs.basis, self._damped, strict=True):
            program.call(kfac.change_basis, basis, True, inputs.basis[0], self._scratch, matrix)
            product = program.call(affine, 1.0, program.call(kfac.divide, matrix, damped), product)
            program.call(kfac.change_basis, basis, False, inputs.inverse[0], self._scratch, matrix)
        for columns, gradient in parts:
            program.copy(columns, gradient)
        return product


class CompiledKFAC:
    """For the policies that the engine covers, where only `log_std` is outside the Kronecker blocks."""

    def __init__(self, optimizer: KFAC, weights: FlatWeights) -> None:
        self.optimizer, self._weights = optimizer, weights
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
        self._preconditioning, self._product = Program(), 0.0
        for kronecker in self._kronecker.values():
            self._product = kronecker.precondition(self._preconditioning, self._product)

    def serves(self, optimizer: KFAC, weights: FlatWeights) -> bool:
        """False once the weights, the optimiser or its state have been replaced."""
        return (
            optimizer is self.optimizer
            and weights is self._weights
            and optimizer.state[weights.parameters[-1]].get("velocity") is self._last_velocity
        )

    def update_curvature(self, program: Program, layers: list[Dense | Lstm]) -> None:
        """After the Fisher loss has gone back through the layers. It takes the setting `averaging_weight`."""
        for layer in layers:
            self._kronecker[layer.parameters[0]].average(program, layer)
        program.call_python(self._decompose)

    def _decompose(self) -> None:
        optimizer, weight = self.optimizer, self.optimizer.averaging_weight
        for block in self._kronecker.values():
            if optimizer.decomposes_now:
                block.decompose(optimizer.damping)
            optimizer.state[block.first_parameter].update(block.state)
        for diagonal in self._diagonal:
            state = optimizer.state[diagonal.parameters[0]]
            diagonal.average(state, [], 0, weight)
            diagonal.decompose(state, optimizer.damping)

    def step(self) -> None:
        optimizer, weights = self.optimizer, self._weights
        if optimizer.is_cold:
            limit = math.inf if optimizer.max_grad_norm is None else optimizer.max_grad_norm
            scale, momentum, rate = optimizer.plan_step(None)
            scale *= min(limit / (norm(weights.gradients) + 1e-6), 1.0)
        else:
            self._preconditioning.run()
            product = float(self._product)
            for (parameter,) in (block.parameters for block in self._diagonal):
                damped = optimizer.state[parameter]["damped_eigenvalues"].numpy()
                product += kfac.divide(weights.gradient(parameter).reshape(1, -1), damped.reshape(1, -1))
            scale, momentum, rate = optimizer.plan_step(product)
        kfac.descend(weights.values, weights.gradients, self._velocity, scale, momentum, rate)
        if not math.isfinite(weights.values.sum()):
            raise FloatingPointError("The weights are not finite")
