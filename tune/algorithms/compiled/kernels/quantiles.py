"""Values as quantiles of the return (arXiv:1710.10044). DQN's is the case of a single quantile.

Shapes: a Q-network's outputs are (rows, quantiles * choices), quantile by quantile; actions (rows, 1);
values (quantiles, rows). d_v is the loss's gradient for v.
"""

import math

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO, f32
from tune.algorithms.compiled.kernels.jit import Matrix, Vector, kernel

_HALF = f32(0.5)


@kernel
def greedy(outputs: Matrix, choices: int, actions: Matrix) -> bool:
    """Take the choice with the highest mean value. Returns whether every value was finite."""
    finite = True
    for row in range(outputs.shape[0]):
        highest = -math.inf
        actions[row, 0] = 0
        for choice in range(choices):
            total = 0.0
            for column in range(choice, outputs.shape[1], choices):
                total += outputs[row, column]
            finite &= math.isfinite(total)
            if total > highest:
                highest, actions[row, 0] = total, choice
    return finite


@kernel
def select(outputs: Matrix, actions: Matrix, values: Matrix) -> bool:
    """Copy out the values of each row's action. Returns False at an action that is not a choice."""
    choices = outputs.shape[1] // values.shape[0]
    for row in range(outputs.shape[0]):
        if not 0 <= actions[row, 0] < choices:
            return False
        for quantile in range(values.shape[0]):
            values[quantile, row] = outputs[row, quantile * choices + int(actions[row, 0])]
    return True


@kernel
def select_backward(d_values: Matrix, actions: Matrix, d_outputs: Matrix) -> None:
    choices = d_outputs.shape[1] // d_values.shape[0]
    for row in range(d_outputs.shape[0]):
        for column in range(d_outputs.shape[1]):
            d_outputs[row, column] = ZERO
        for quantile in range(d_values.shape[0]):
            d_outputs[row, quantile * choices + int(actions[row, 0])] = d_values[quantile, row]


@kernel
def quantile_huber(
    values: Matrix, targets: Matrix, weight: float, scratch: Vector, d_values: Matrix
) -> float:
    """loss = weight times the sum, over rows, quantiles i of n and `targets` (any, rows), of

        |(i + 1/2) / n - (error < 0)| huber(error),    error = target - value.

    The rows are the inner loop, because there are enough of them to fill the lanes. `scratch` is (rows,).
    """
    quantiles, rows = values.shape
    total = 0.0
    for quantile in range(quantiles):
        level = f32((quantile + 0.5) / quantiles)
        above, below = f32(weight) * level, f32(weight) * (ONE - level)
        value, d_value = values[quantile], d_values[quantile]
        for row in range(rows):
            scratch[row] = d_value[row] = ZERO
        for index in range(targets.shape[0]):
            target = targets[index]
            for row in range(rows):
                error = target[row] - value[row]
                slope = ONE if error > ONE else error
                slope = -ONE if slope < -ONE else slope
                pull = slope * (below if error < ZERO else above)
                scratch[row] += pull * (error - _HALF * slope)
                d_value[row] -= pull
        for row in range(rows):
            total += scratch[row]
    return total


@kernel
def sort_columns(values: Matrix) -> None:
    """Sort each column, with NaN first. Batcher's odd-even merge compares fixed pairs, so it fills the lanes."""
    n, run = len(values), 1
    while run < n:
        gap = run
        while gap:
            for start in range(gap & (run - 1), n - gap, 2 * gap):
                for i in range(start, min(start + gap, n - gap)):
                    if i ^ (i + gap) < 2 * run:  # both lie in the same pair of runs
                        low, high = values[i], values[i + gap]
                        for row in range(len(low)):
                            a, b = low[row], high[row]
                            swap = (a > b) | (b != b)
                            low[row], high[row] = b if swap else a, a if swap else b
            gap //= 2
        run *= 2
