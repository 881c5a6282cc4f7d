"""Arrays for the kernels to work in."""

import math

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
