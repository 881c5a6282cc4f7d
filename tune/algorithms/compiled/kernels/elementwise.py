"""float32 exponentials without library calls, so that loops over them vectorise. NaN stays NaN."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tune.algorithms.compiled.kernels.jit import inlined, intrinsic

f32: Any = np.float32
ZERO, ONE, TWO = f32(0), f32(1), f32(2)

_LIMIT = f32(80)  # exp(80) fits a float32
_LOG2_E = f32(1 / math.log(2))
_LN2_HIGH = f32(math.log(2))
_LN2_LOW = f32(math.log(2) - float(_LN2_HIGH))
# Adding this rounds to an integer n, and leaves the exponent field of 2^n in the sum's lowest bits.
_ROUNDER = f32(1.5 * 2**23 + 127)
_C2, _C3, _C4, _C5, _C6, _C7 = (f32(1 / math.factorial(power)) for power in range(2, 8))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, in one instruction where the CPU has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = ir.FloatType()
        function = builder.module.declare_intrinsic(
            "llvm.fmuladd", [number], ir.FunctionType(number, [number] * 3)
        )
        return builder.call(function, arguments)

    return types.float32(types.float32, types.float32, types.float32), generate


@intrinsic
def _low_bits_as_exponent(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(32))
        return builder.bitcast(builder.shl(bits, bits.type(23)), ir.FloatType())

    return types.float32(types.float32), generate


@inlined
def _split(x: float) -> tuple[float, float]:
    """2^n and exp(r) - 1, where x = n ln 2 + r. That is a Taylor series, for |r| < 0.35."""
    x = _LIMIT if x > _LIMIT else x
    x = -_LIMIT if x < -_LIMIT else x
    rounded = multiply_add(x, _LOG2_E, _ROUNDER)
    n = rounded - _ROUNDER
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    r2 = r * r
    tail = multiply_add(multiply_add(_C7, r, _C6), r2, multiply_add(_C5, r, _C4))
    series = multiply_add(multiply_add(tail, r2, multiply_add(_C3, r, _C2)), r2, r)
    return _low_bits_as_exponent(rounded), series


@inlined
def exp(x: float) -> float:
    power, series = _split(x)
    return ZERO if x < -_LIMIT else multiply_add(power, series, power)


@inlined
def expm1(x: float) -> float:
    power, series = _split(x)
    return multiply_add(power, series, power - ONE)


@inlined
def tanh(x: float) -> float:
    grown = expm1(x + x)
    return grown / (grown + TWO)


@inlined
def sigmoid(x: float) -> float:
    return ONE / (TWO + expm1(-x))


@inlined
def clipped(x: float, limit: float) -> float:
    return limit if x > limit else -limit if x < -limit else x
