"""Optimiser steps on flat arrays of all weights.

The gradients are clipped as `clip_grad_norm_` does, by scale = min(1, max_norm / norm). `steps` holds torch's
count for each parameter. `settings` are those of the optimiser, in the order that each kernel unpacks them.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ZERO, f32
from tune.algorithms.compiled.kernels.jit import Matrix, Vector, Vector64, inlined, kernel, summing_kernel

_TINY = f32(1e-30)


@inlined
def flush(moment: float) -> float:
    """A dead unit's moments would decay into subnormal numbers, which many CPUs handle slowly."""
    return ZERO if abs(moment) < _TINY else moment


@summing_kernel
def norm(values: Vector) -> float:
    """The Euclidean norm. It is finite only if every value is."""
    total = 0.0
    for start in range(0, len(values), 1024):  # float32 is quick within a block, float64 exact across them
        block, squares = values[start : start + 1024], ZERO
        for i in range(len(block)):
            squares += block[i] * block[i]
        total += squares
    return math.sqrt(total)


@inlined
def _start_step(steps: Vector, norm: float, max_norm: float) -> float:
    """Count the step, and return the scale."""
    for i in range(len(steps)):
        steps[i] += 1
    return min(max_norm / (norm + 1e-6), 1.0)


@kernel
def adam(
    weights: Vector,
    gradients: Vector,
    moments: Matrix,
    steps: Vector,
    settings: Vector64,
    norm: float,
    max_norm: float,
) -> None:
    """torch's Adam and AdamW. With g = scale gradient + l2 weight:

    mean += (1 - beta1) (g - mean)
    square += (1 - beta2) (g^2 - square)
    weight = (1 - lr decay) weight - lr mean / (1 - beta1^step) / (sqrt(square / (1 - beta2^step)) + epsilon)
    """
    lr, beta1, beta2, epsilon, l2, decay = settings
    mean, square = moments[0], moments[1]
    scale, step = _start_step(steps, norm, max_norm), 1.0 * steps[0]
    rate, unbias = f32(lr / (1 - beta1**step)), f32(1 / math.sqrt(1 - beta2**step))
    shrink = f32(1 - lr * decay)
    for i in range(len(weights)):
        g = f32(scale) * gradients[i] + f32(l2) * weights[i]
        mean[i] = m = flush(mean[i] + f32(1 - beta1) * (g - mean[i]))
        square[i] = v = flush(f32(beta2) * square[i] + f32(1 - beta2) * g * g)
        weights[i] = shrink * weights[i] - rate * m / (math.sqrt(v) * unbias + f32(epsilon))


@kernel
def blend(target: Vector, source: Vector, weight: float) -> None:
    """target = (1 - weight) target + weight source"""
    for i in range(len(target)):
        target[i] = flush(f32(1 - weight) * target[i] + f32(weight) * source[i])


@kernel
def rmsprop(
    weights: Vector,
    gradients: Vector,
    moments: Matrix,
    steps: Vector,
    settings: Vector64,
    norm: float,
    max_norm: float,
) -> None:
    """torch's RMSprop (outer epsilon) and SB3's RMSpropTFLike (inner). With g as in `adam`:

    square += (1 - alpha) (g^2 - square)
    weight -= lr g / (sqrt(square + inner_epsilon) + outer_epsilon)
    """
    lr, alpha, inner_epsilon, outer_epsilon, l2 = settings
    square, scale = moments[0], _start_step(steps, norm, max_norm)
    for i in range(len(weights)):
        g = f32(scale) * gradients[i] + f32(l2) * weights[i]
        square[i] = v = flush(f32(alpha) * square[i] + f32(1 - alpha) * g * g)
        weights[i] -= f32(lr) * g / (math.sqrt(v + f32(inner_epsilon)) + f32(outer_epsilon))
