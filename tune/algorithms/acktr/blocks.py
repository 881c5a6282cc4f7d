"""Blocks of the block-diagonal approximation F to the Fisher matrix.

A block gathers one batch's statistics, folds them into running averages, and solves (F + damping I) v = g for
its own parameters. The averages live in a `state` that the optimiser owns and saves.

Throughout, the Fisher loss is a mean over N samples, so N times its gradient is a per-sample gradient.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

State = dict[str, Tensor]


class Block(Protocol):
    parameters: list[Tensor]

    def probes(self) -> list[Tensor]:
        """The tensors at which the block needs the Fisher loss's gradient."""

    def average(self, state: State, gradients: Sequence[Tensor], n_samples: int, weight: float) -> None:
        """Move the averages by `weight` towards this batch, given the gradients at `probes()`."""

    def decompose(self, state: State, damping: float) -> None:
        """Prepare `precondition` from the averages as they are now."""

    def precondition(self, state: State, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Return v, shaped like the parameters, and the scalar v·g."""


class KroneckerBlock:
    """A layer z = W a. W is the parameters side by side, (outputs, inputs), each bias being one column.

    The layer sees R rows a, with gradients d = N dLoss/dz. R is N for a dense or a recurrent layer, and N
    times the number of output positions for a convolution. With W flattened row by row,

        F = G ⊗ A,    A = Σ a aᵀ / R  (inputs, inputs),    G = Σ d dᵀ / N  (outputs, outputs).

    With `groups` above 1, G keeps only that many equal blocks on its diagonal, which is cheaper to decompose.
    """

    def __init__(self, parameters: Sequence[Tensor], groups: int = 1) -> None:
        self.parameters = list(parameters)
        self.groups = groups
        self.n_outputs = len(parameters[0])
        self.widths = [parameter[0].numel() for parameter in parameters]
        self.n_biases = sum(parameter.dim() == 1 for parameter in parameters)
        self.forget_batch()

    def forget_batch(self) -> None:
        self._input_products: Tensor | None = None
        self._n_rows = 0
        self._outputs: list[Tensor] = []

    def record(self, inputs: Tensor, outputs: Tensor) -> None:
        """Note one use of the layer: `inputs` is (..., features); `outputs` is the z in the graph."""
        rows = inputs.detach().reshape(-1, inputs.shape[-1])
        rows = torch.nn.functional.pad(rows, (0, self.n_biases), value=1.0)
        products = rows.T @ rows
        self._input_products = products if self._input_products is None else self._input_products + products
        self._n_rows += rows.shape[0]
        self._outputs.append(outputs)

    def probes(self) -> list[Tensor]:
        return self._outputs

    def average(self, state: State, gradients: Sequence[Tensor], n_samples: int, weight: float) -> None:
        if self._input_products is None:
            return
        if self.parameters[0].dim() == 4:  # A convolution's outputs are (batch, channels, height, width).
            gradients = [gradient.movedim(1, -1) for gradient in gradients]
        rows = torch.cat([gradient.reshape(-1, self.n_outputs) for gradient in gradients])
        rows = rows.view(self._n_rows, self.groups, -1).transpose(0, 1)
        _blend(state, "input_factor", self._input_products / self._n_rows, weight)
        _blend(state, "output_factor", rows.mT.bmm(rows) * n_samples, weight)
        self.forget_batch()

    def decompose(self, state: State, damping: float) -> None:
        if "input_factor" not in state:
            return
        input_values, state["input_basis"] = eigendecompose(state["input_factor"])
        output_values, state["output_basis"] = eigendecompose(state["output_factor"])
        state["damped_eigenvalues"] = output_values.unsqueeze(-1) * input_values + damping

    def precondition(self, state: State, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """v = Q_G [(Q_Gᵀ g Q_A) / (λ_G λ_Aᵀ + damping)] Q_Aᵀ, where g is shaped like W."""
        if "damped_eigenvalues" not in state:
            # No forward pass has reached this layer yet, so it stays where it is.
            return [torch.zeros_like(gradient) for gradient in gradients], gradients[0].new_zeros(())
        input_basis, output_basis = state["input_basis"], state["output_basis"]
        matrix = torch.cat([gradient.reshape(self.n_outputs, -1) for gradient in gradients], dim=1)
        rotated = output_basis.mT.bmm((matrix @ input_basis).view(self.groups, -1, matrix.shape[1]))
        scaled = rotated / state["damped_eigenvalues"]
        natural = output_basis.bmm(scaled).view_as(matrix) @ input_basis.T
        columns = zip(natural.split_with_sizes(self.widths, dim=1), gradients, strict=True)
        # In the eigenbasis v·g is a sum of squares, so rounding cannot make it negative.
        return [part.reshape_as(gradient) for part, gradient in columns], (scaled * rotated).sum()


class DiagonalBlock:
    """A parameter with no Kronecker structure, such as a layer norm's gain. F is diagonal.

    The samples' gradients are uncorrelated and have mean zero, so N (dLoss/dθ)² is an unbiased estimate of
    F's diagonal, and any kind of layer gives it. `exact` replaces the estimate where the diagonal is known.
    """

    def __init__(self, parameter: Tensor, exact: float | None = None) -> None:
        self.parameters = [parameter]
        self.exact = exact

    def probes(self) -> list[Tensor]:
        return self.parameters if self.exact is None else []

    def average(self, state: State, gradients: Sequence[Tensor], n_samples: int, weight: float) -> None:
        if self.exact is None:
            _blend(state, "diagonal", n_samples * gradients[0].square(), weight)
        else:
            state["diagonal"] = torch.full_like(self.parameters[0], self.exact)

    def decompose(self, state: State, damping: float) -> None:
        if not is_finite(state["diagonal"]):
            raise FloatingPointError("A K-FAC factor is not finite")
        state["damped_eigenvalues"] = state["diagonal"] + damping

    def precondition(self, state: State, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        natural = gradients[0] / state["damped_eigenvalues"]
        return [natural], (natural * gradients[0]).sum()


def eigendecompose(factor: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues (..., n) and eigenvectors (..., n, n) of positive semi-definite matrices."""
    if not is_finite(factor):
        raise FloatingPointError("A K-FAC factor is not finite")
    # Single precision is faster, but can fail on the singular factors that dead units give.
    for precision in (factor.dtype, torch.float64):
        try:
            values, vectors = torch.linalg.eigh(factor.to(precision))
        except torch.linalg.LinAlgError:
            continue
        if is_finite(vectors):
            # Rounding leaves small negative eigenvalues, whose products could cancel the damping.
            return values.clamp_min(0).to(factor.dtype), vectors.to(factor.dtype)
    raise FloatingPointError("The eigendecomposition of a K-FAC factor failed")


def is_finite(tensor: Tensor) -> bool:
    # A NaN or an infinity anywhere reaches the sum, which is several times cheaper than `isfinite`.
    return math.isfinite(tensor.sum().item())


def _blend(state: State, name: str, sample: Tensor, weight: float) -> None:
    # Never in place: a `state_dict` taken earlier shares these tensors.
    state[name] = state[name].lerp(sample, weight) if name in state else sample
