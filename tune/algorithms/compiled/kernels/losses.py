"""The losses of PPO and A2C, with their gradients.

`samples` (rows,) picks a minibatch from the rollout's advantages, returns and old_* arrays. The other
arrays are (rows,). Every loss is a mean over the rows. d_v is the total loss's gradient for v.
"""

import math

from tune.algorithms.compiled.kernels.advantages import advantage_scale
from tune.algorithms.compiled.kernels.jit import Indices, Vector, kernel


@kernel
def clipped_surrogate(
    samples: Indices,
    advantages: Vector,
    old_log_prob: Vector,
    log_prob: Vector,
    normalize: bool,
    clip_range: float,
    d_log_prob: Vector,
) -> tuple[float, float, float]:
    """PPO (arXiv:1707.06347). Returns the loss, the approximate KL and the share of clipped ratios.

    With ratio = exp(log_prob - old_log_prob):
        loss = -min(advantage ratio, advantage clip(ratio, 1 - clip_range, 1 + clip_range))
        KL = ratio - 1 - log(ratio)
    """
    n = len(samples)
    shift, scale = advantage_scale(advantages, samples, normalize)
    loss, kl, clipped = 0.0, 0.0, 0
    for row, sample in enumerate(samples):
        advantage = (advantages[sample] - shift) / scale
        log_ratio = log_prob[row] - old_log_prob[sample]
        ratio = 1.0 * math.exp(log_ratio)
        plain, limited = advantage * ratio, advantage * min(max(ratio, 1 - clip_range), 1 + clip_range)
        loss -= limited if limited < plain else plain
        d_log_prob[row] = 0.0 if limited < plain else -plain / n
        kl += ratio - 1 - log_ratio
        clipped += abs(ratio - 1) > clip_range
    return loss / n, kl / n, clipped / n


@kernel
def policy_gradient(
    samples: Indices, advantages: Vector, log_prob: Vector, normalize: bool, d_log_prob: Vector
) -> float:
    """A2C: loss = -advantage log_prob"""
    n = len(samples)
    shift, scale = advantage_scale(advantages, samples, normalize)
    loss = 0.0
    for row, sample in enumerate(samples):
        advantage = (advantages[sample] - shift) / scale
        loss -= advantage * log_prob[row]
        d_log_prob[row] = -advantage / n
    return loss / n


@kernel
def value_and_entropy(
    samples: Indices,
    returns: Vector,
    old_values: Vector,
    values: Vector,
    entropy: Vector,
    clip_range: float,
    vf_coef: float,
    d_values: Vector,
) -> tuple[float, float]:
    """Returns the value loss (prediction - return)^2 and the entropy loss, -entropy.

    The prediction is the value, kept within `clip_range` (which may be infinite) of the old value.
    """
    n = len(samples)
    value_loss, entropy_loss = 0.0, 0.0
    for row, sample in enumerate(samples):
        change = values[row] - old_values[sample]
        clipped = abs(change) > clip_range
        prediction = old_values[sample] + math.copysign(clip_range, change) if clipped else values[row]
        error = prediction - returns[sample]
        value_loss += error * error
        d_values[row] = 0.0 if clipped else 2 * vf_coef * error / n
        entropy_loss -= entropy[row]
    return value_loss / n, entropy_loss / n
