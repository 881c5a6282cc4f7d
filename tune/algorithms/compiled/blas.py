"""`kernels.dense` for layers too large for the cache, where BLAS wins because it packs its operands.

The products go through torch, so they follow its number of threads.
"""

from collections.abc import Sequence

import torch
from torch import from_numpy

from tune.algorithms.compiled.kernels.activations import RELU, activate, backpropagate
from tune.algorithms.compiled.kernels.dense import Arrays

_FEWEST_WEIGHTS = 512 * 512
_FEWEST_ROWS = 64


def wins(layer: Arrays) -> bool:
    return len(layer.x) >= _FEWEST_ROWS and layer.weight.size >= _FEWEST_WEIGHTS


def forward(layers: Sequence[Arrays], activations: Sequence[int]) -> None:
    for layer, activation in zip(layers, activations, strict=True):
        x, weight, bias, z = map(from_numpy, (layer.x, layer.weight, layer.bias, layer.z))
        torch.addmm(bias, x, weight.T, out=z)
        activate(activation, layer.z.ravel(), layer.y.ravel())


def backward(layers: Sequence[Arrays], activations: Sequence[int]) -> None:
    for layer, activation in zip(layers[::-1], activations[::-1], strict=True):
        if activation != RELU:
            backpropagate(activation, layer.z.ravel(), layer.y.ravel(), layer.d_y.ravel())
        d_z = from_numpy(layer.d_y)
        if layer.d_weight.size:
            torch.mm(d_z.T, from_numpy(layer.x), out=from_numpy(layer.d_weight))
            torch.mm(from_numpy(layer.ones), d_z, out=from_numpy(layer.d_bias))
        if layer.d_x.size:
            from_numpy(layer.d_x).addmm_(d_z, from_numpy(layer.weight), beta=1 if layer.d_x_start.size else 0)
            if layer.gate.size:
                backpropagate(RELU, layer.gate.ravel(), layer.gate.ravel(), layer.d_x.ravel())
