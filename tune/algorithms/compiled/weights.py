"""A policy's weights as one flat array that torch and the kernels share."""

from collections.abc import Iterable

import numpy as np
import torch

from tune.algorithms.compiled.arrays import CACHE_LINE, zeros


class FlatWeights:
    """Moves parameters into one array, and leaves them as views of it.

    Nothing is copied afterwards: the kernels see what torch writes in place, and torch what they write.
    """

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self.parameters = list(parameters)
        self._starts: dict[torch.Tensor, int] = {}
        size = 0
        for parameter in self.parameters:
            if parameter.dtype != torch.float32 or parameter.device.type != "cpu":
                raise ValueError("the compiled engine needs float32 weights on the CPU")
            self._starts[parameter] = size
            size += -(-parameter.numel() // CACHE_LINE) * CACHE_LINE
        self.values, self.gradients = zeros(size), zeros(size)
        for parameter in self.parameters:
            parameter.data = torch.from_numpy(self.value(parameter)).copy_(parameter.data)
        self._addresses = [parameter.data_ptr() for parameter in self.parameters]

    def part(self, flat: np.ndarray, parameter: torch.Tensor) -> np.ndarray:
        """The view for `parameter` of an array that is laid out like the weights."""
        start = self._starts[parameter]
        return flat[start : start + parameter.numel()].reshape(parameter.shape)

    def value(self, parameter: torch.Tensor) -> np.ndarray:
        return self.part(self.values, parameter)

    def gradient(self, parameter: torch.Tensor) -> np.ndarray:
        return self.part(self.gradients, parameter)

    def require_trainable(self) -> None:
        for parameter in self.parameters:
            if not parameter.requires_grad:
                raise ValueError("the compiled engine does not cover frozen weights")

    def still_shared(self) -> bool:
        """False once something has given a parameter new memory, as `load_from_vector` does."""
        return self._addresses == list(map(torch.Tensor.data_ptr, self.parameters))
