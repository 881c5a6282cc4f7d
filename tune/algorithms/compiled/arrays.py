"""Arrays for the kernels to work in."""

import math
from collections.abc import Hashable

import numpy as np

CACHE_LINE = 16  # float32s
# Kernels take an empty matrix to mean "none".
EMPTY = np.zeros((0, 0), np.float32)


def zeros(*shape: int) -> np.ndarray:
    """A float32 array that starts on a cache line, so that vector loads do not straddle two."""
    size = math.prod(shape)
    padded = np.zeros(size + CACHE_LINE, np.float32)
    start = -(padded.ctypes.data // padded.itemsize) % CACHE_LINE
    return padded[start : start + size].reshape(shape)


class Scratch:
    """Arrays that several layers use in turn. The fewer there are, the more of an update stays in the cache."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[Hashable, ...], np.ndarray] = {}

    def __call__(self, purpose: Hashable, *shape: int) -> np.ndarray:
        if (purpose, *shape) not in self._arrays:
            self._arrays[purpose, *shape] = zeros(*shape)
        return self._arrays[purpose, *shape]
