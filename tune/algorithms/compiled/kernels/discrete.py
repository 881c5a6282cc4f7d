"""Categorical and Bernoulli distributions over actions.

Shapes: logits (rows, outputs); actions and noise (rows, dims); log_prob and entropy (rows,). Dimension d
of a categorical action owns logits bounds[d] to bounds[d + 1]. `d_entropy` is the same for all rows.
A `choose` kernel samples with uniform `noise`, or takes the mode when that is empty, and returns whether
every logit was finite.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ZERO, exp
from tune.algorithms.compiled.kernels.jit import Bytes, Indices, Matrix, Matrix64, Vector, inlined, kernel


@inlined
def _all_finite(logits: Matrix) -> bool:
    finite = True
    for row in range(logits.shape[0]):
        for column in range(logits.shape[1]):
            finite &= math.isfinite(logits[row, column])
    return finite


@inlined
def _softmax(logits: Vector, probs: Vector) -> int:
    """Fill `probs`. Returns the mode."""
    mode = 0
    for choice in range(1, len(logits)):
        if logits[choice] > logits[mode]:
            mode = choice
    total = 0.0
    for choice in range(len(logits)):
        probs[choice] = math.exp(logits[choice] - logits[mode])
        total += probs[choice]
    for choice in range(len(logits)):
        probs[choice] /= total
    return mode


@kernel
def categorical_choose(
    logits: Matrix, bounds: Indices, noise: Matrix64, probs: Matrix, actions: Matrix
) -> bool:
    """Take the first choice at which the cumulative probability passes the noise."""
    for row in range(logits.shape[0]):
        for dim in range(len(bounds) - 1):
            start, stop = bounds[dim], bounds[dim + 1]
            choice = _softmax(logits[row, start:stop], probs[row, start:stop])
            if noise.size:
                left = noise[row, dim]
                # If rounding leaves some of the noise over, the mode takes it.
                for candidate in range(stop - start):
                    left -= probs[row, start + candidate]
                    if left < 0:
                        choice = candidate
                        break
            actions[row, dim] = choice
    return _all_finite(logits)


@kernel
def categorical_evaluate(
    logits: Matrix,
    bounds: Indices,
    actions: Matrix,
    probs: Matrix,
    log_probs: Matrix,
    log_prob: Vector,
    entropy: Vector,
) -> None:
    """log_prob = sum over dims of log p[action], and entropy = -sum p log p. Keeps p and log p."""
    for dim in range(len(bounds) - 1):
        start, stop = bounds[dim], bounds[dim + 1]
        for row in range(len(logits)):
            own, shifted = logits[row, start:stop], log_probs[row, start:stop]
            largest = own[0]
            for choice in range(len(own)):
                largest = own[choice] if own[choice] > largest else largest
            for choice in range(len(own)):
                shifted[choice] = own[choice] - largest
    exponents, powers = log_probs.reshape(logits.size), probs.reshape(logits.size)
    for i in range(logits.size):  # in a loop of its own, which fills the lanes
        powers[i] = exp(exponents[i])
    for row in range(len(logits)):
        row_log_prob = row_entropy = ZERO
        for dim in range(len(bounds) - 1):
            p, log_p = (
                probs[row, bounds[dim] : bounds[dim + 1]],
                log_probs[row, bounds[dim] : bounds[dim + 1]],
            )
            total = ZERO
            for choice in range(len(p)):
                total += p[choice]
            log_total = math.log(total)
            for choice in range(len(p)):
                p[choice] /= total
                log_p[choice] -= log_total
                row_entropy -= p[choice] * log_p[choice]
                row_log_prob += log_p[choice] if choice == actions[row, dim] else ZERO
        log_prob[row], entropy[row] = row_log_prob, row_entropy


@kernel
def categorical_backward(
    bounds: Indices,
    actions: Matrix,
    probs: Matrix,
    log_probs: Matrix,
    d_log_prob: Vector,
    d_entropy: float,
    d_logits: Matrix,
) -> None:
    """d_logits = d_log_prob (one_hot(action) - p) - d_entropy p (log p + that dimension's entropy)"""
    for row in range(probs.shape[0]):
        for dim in range(len(bounds) - 1):
            start, stop = bounds[dim], bounds[dim + 1]
            entropy = 0.0
            for column in range(start, stop):
                entropy -= probs[row, column] * log_probs[row, column]
            for column in range(start, stop):
                p, taken = probs[row, column], 1.0 if column - start == actions[row, dim] else 0.0
                through_entropy = d_entropy * p * (log_probs[row, column] + entropy)
                d_logits[row, column] = d_log_prob[row] * (taken - p) - through_entropy


@inlined
def _probability(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-1.0 * logit))


@kernel
def bernoulli_choose(logits: Matrix, noise: Matrix64, actions: Matrix) -> bool:
    for row in range(logits.shape[0]):
        for dim in range(logits.shape[1]):
            threshold = noise[row, dim] if noise.size else 0.5
            actions[row, dim] = 1.0 if _probability(logits[row, dim]) > threshold else 0.0
    return _all_finite(logits)


@kernel
def bernoulli_evaluate(logits: Matrix, actions: Matrix, log_prob: Vector, entropy: Vector) -> None:
    """With s = log(1 + exp(logit)): log_prob = sum (action logit - s), and entropy = sum (s - p logit)."""
    for row in range(logits.shape[0]):
        row_log_prob, row_entropy = 0.0, 0.0
        for dim in range(logits.shape[1]):
            logit = 1.0 * logits[row, dim]
            softplus = max(logit, 0.0) + math.log1p(math.exp(-abs(logit)))
            row_log_prob += actions[row, dim] * logit - softplus
            row_entropy += softplus - _probability(logit) * logit
        log_prob[row], entropy[row] = row_log_prob, row_entropy


@kernel
def bernoulli_backward(
    logits: Matrix, actions: Matrix, d_log_prob: Vector, d_entropy: float, d_logits: Matrix
) -> None:
    """d_logits = d_log_prob (action - p) - d_entropy logit p (1 - p)"""
    for row in range(logits.shape[0]):
        for dim in range(logits.shape[1]):
            p = _probability(logits[row, dim])
            through_entropy = d_entropy * logits[row, dim] * p * (1 - p)
            d_logits[row, dim] = d_log_prob[row] * (actions[row, dim] - p) - through_entropy


@kernel
def obey_masks(masks: Bytes, certain: float, logits: Matrix) -> None:
    """Set the logits that the masks rule on to `certain` or minus that, as `masks.fixed_logits` describes."""
    is_bernoulli = masks.shape[1] != logits.shape[1]
    for row in range(logits.shape[0]):
        for column in range(logits.shape[1]):
            if is_bernoulli:
                may_be_0, may_be_1 = masks[row, 2 * column], masks[row, 2 * column + 1]
                if not (may_be_0 and may_be_1):
                    logits[row, column] = certain * may_be_1 - certain * may_be_0
            elif not masks[row, column]:
                logits[row, column] = -certain
