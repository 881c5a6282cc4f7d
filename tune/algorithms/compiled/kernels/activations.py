"""Activation functions with torch's default settings, and their derivatives."""

import math

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO, expm1, f32, sigmoid, tanh
from tune.algorithms.compiled.kernels.jit import Vector, kernel

IDENTITY, TANH, RELU, LEAKY_RELU, ELU, SIGMOID, SILU, GELU = range(8)
NEEDS_Z = (SILU, GELU)
_LEAK = f32(0.01)


@kernel
def activate(kind: int, z: Vector, y: Vector) -> None:
    """y = f(z). Unless the derivative NEEDS_Z, y and z are one array."""
    n = len(z)
    if kind == TANH:
        for i in range(n):
            y[i] = tanh(y[i])
    elif kind == RELU:
        for i in range(n):
            y[i] = ZERO if y[i] < ZERO else y[i]
    elif kind == LEAKY_RELU:
        for i in range(n):
            y[i] = y[i] * (ONE if y[i] > ZERO else _LEAK)
    elif kind == ELU:
        for i in range(n):
            y[i] = y[i] if y[i] > ZERO else expm1(y[i])
    elif kind == SIGMOID:
        for i in range(n):
            y[i] = sigmoid(y[i])
    elif kind == SILU:
        for i in range(n):
            y[i] = z[i] * sigmoid(z[i])
    elif kind == GELU:
        for i in range(n):
            y[i] = z[i] * 0.5 * (1 + math.erf(z[i] / math.sqrt(2)))


@kernel
def backpropagate(kind: int, z: Vector, y: Vector, gradient: Vector) -> None:
    """gradient *= f'(z), where y = f(z)."""
    n = len(z)
    if kind == TANH:
        for i in range(n):
            gradient[i] *= ONE - y[i] * y[i]
    elif kind == RELU:
        for i in range(n):
            gradient[i] *= ONE if y[i] > ZERO else ZERO
    elif kind == LEAKY_RELU:
        for i in range(n):
            gradient[i] *= ONE if y[i] > ZERO else _LEAK
    elif kind == ELU:
        for i in range(n):
            gradient[i] *= ONE if y[i] > ZERO else y[i] + ONE
    elif kind == SIGMOID:
        for i in range(n):
            gradient[i] *= y[i] * (ONE - y[i])
    elif kind == SILU:
        for i in range(n):
            gate = sigmoid(z[i])
            gradient[i] *= gate + y[i] * (ONE - gate)
    elif kind == GELU:
        for i in range(n):
            density = math.exp(-0.5 * z[i] * z[i]) / math.sqrt(2 * math.pi)
            gradient[i] *= 0.5 * (1 + math.erf(z[i] / math.sqrt(2))) + z[i] * density
