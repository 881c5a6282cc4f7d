"""Random numbers from numpy's bit generator: the very ones that its `RandomState` would give.

A `stream` is what `Generators.stream` makes.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tune.algorithms.compiled.kernels.jit import Indices, Matrix64, inlined, intrinsic, kernel

_STATE, _NEXT_DOUBLE, _NEXT_UINT32, _HAS_SPARE, _SPARE = range(5)


def _c_function(result: types.Type) -> Any:
    @intrinsic
    def call(_: Any, function: Any, state: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = ir.IntType(8).as_pointer()
            kind = ir.FunctionType(context.get_value_type(result), [pointer]).as_pointer()
            return builder.call(
                builder.inttoptr(arguments[0], kind), [builder.inttoptr(arguments[1], pointer)]
            )

        return result(types.int64, types.int64), generate

    return call


_next_double, _next_uint32 = _c_function(types.float64), _c_function(types.uint32)


@inlined
def next_uniform(stream: Indices) -> float:
    return _next_double(stream[_NEXT_DOUBLE], stream[_STATE])


@kernel
def uniform(stream: Indices, noise: Matrix64) -> None:
    """`random_sample`"""
    for row in range(noise.shape[0]):
        for column in range(noise.shape[1]):
            noise[row, column] = next_uniform(stream)


@kernel
def normal(stream: Indices, noise: Matrix64) -> None:
    """`standard_normal`: Marsaglia's polar method, which gives two numbers at a time."""
    for row in range(noise.shape[0]):
        for column in range(noise.shape[1]):
            if stream[_HAS_SPARE]:
                noise[row, column] = np.int64(stream[_SPARE]).view(np.float64)
            else:
                x = y = square = 0.0
                while not 0 < square < 1:
                    x, y = 2 * next_uniform(stream) - 1, 2 * next_uniform(stream) - 1
                    square = x * x + y * y
                scale = math.sqrt(-2 * math.log(square) / square)
                noise[row, column], stream[_SPARE] = scale * y, np.float64(scale * x).view(np.int64)
            stream[_HAS_SPARE] ^= 1


@inlined
def _integer_up_to(stream: Indices, highest: int) -> int:
    """Draw as many bits as `highest` has, until they are not above it."""
    mask = highest
    for shift in range(5):
        mask |= mask >> (1 << shift)
    drawn = highest + 1 if highest else 0
    while drawn > highest:
        drawn = _next_uint32(stream[_NEXT_UINT32], stream[_STATE]) & mask
    return drawn


@kernel
def rearrange(stream: Indices, items: Indices, keep_order: bool, out: Indices) -> None:
    """out = `permutation(items)`, or with `keep_order` the items from a random one on, and round again."""
    n = len(items)
    first = _integer_up_to(stream, n - 1) if keep_order else 0
    for i in range(n):
        out[i] = items[first + i if first + i < n else first + i - n]
    for i in range(0 if keep_order else n - 1, 0, -1):
        j = _integer_up_to(stream, i)
        out[i], out[j] = out[j], out[i]
