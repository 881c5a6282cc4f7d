"""Draw a minibatch from the arrays of SB3's replay buffers, which are (steps, envs).

A sample is a transition's number: step * envs + env.
"""

from tune.algorithms.compiled.kernels.draws import next_uniform
from tune.algorithms.compiled.kernels.elementwise import clipped
from tune.algorithms.compiled.kernels.jit import IndexMatrix, Indices, Matrix, Vector, kernel

FUTURE, FINAL = 0, 1  # the values of SB3's GoalSelectionStrategy


@kernel
def pick_uniformly(stream: Indices, filled: int, samples: Indices) -> None:
    for row in range(len(samples)):
        samples[row] = int(next_uniform(stream) * filled)


@kernel
def follow_transitions(
    firsts: Indices,
    stored_rewards: Matrix,
    dones: Matrix,
    timeouts: Matrix,
    position: int,
    gamma: float,
    lasts: Indices,
    rewards: Matrix,
    factors: Matrix,
    discounts: Vector,
) -> None:
    """Follow each of the transitions `firsts` (rows,) for up to n steps, to the one in `lasts`.

    It stops at an episode's end, and at the newest step, the one before `position`. Its return is the sum of
    `factors` times `rewards`, both (rows, n), plus its discount times the value after the last step. That is
    zero if the task ended.
    """
    size, n_envs = dones.shape
    newest = position - 1 if position else size - 1
    for row in range(len(firsts)):
        step, env = divmod(firsts[row], n_envs)
        factor, stopped = 1.0, False
        for ahead in range(rewards.shape[1]):
            if stopped:
                rewards[row, ahead] = factors[row, ahead] = 0.0
                continue
            if ahead:
                step = step + 1 if step + 1 < size else 0
            rewards[row, ahead], factors[row, ahead] = stored_rewards[step, env], factor
            factor *= gamma
            stopped = dones[step, env] != 0 or timeouts[step, env] != 0 or step == newest
        lasts[row] = step * n_envs + env
        discounts[row] = factor * (1 - dones[step, env] * (1 - timeouts[step, env]))


@kernel
def discounted_sums(rewards: Matrix, factors: Matrix, scale: float, limit: float, returns: Vector) -> None:
    """returns = the sum over steps of factors clip(rewards / scale, -limit, limit). NaN stays NaN."""
    for row in range(len(returns)):
        total = 0.0
        for ahead in range(rewards.shape[1]):
            total += factors[row, ahead] * clipped(rewards[row, ahead] / scale, limit)
        returns[row] = total


@kernel
def pick_from_whole_episodes(stream: Indices, lengths: Indices, filled: int, samples: Indices) -> bool:
    """Uniformly among the first `filled` transitions whose episode has a length. Returns whether any has."""
    first = 0
    while first < filled and not lengths[first]:
        first += 1
    if first == filled:
        return False
    row = 0
    while row < len(samples):
        samples[row] = int(next_uniform(stream) * filled)
        row += lengths[samples[row]] > 0
    return True


@kernel
def pick_goals(
    stream: Indices,
    starts: IndexMatrix,
    lengths: IndexMatrix,
    strategy: int,
    samples: Indices,
    goals: Indices,
) -> None:
    """HER (arXiv:1707.01495): for the first samples, a transition of the same episode whose outcome is the goal.

    It is the episode's FINAL one, one from the sample on (FUTURE), or any.
    """
    size, n_envs = starts.shape
    for row in range(len(goals)):
        step, env = divmod(samples[row], n_envs)
        start, length = starts[step, env], lengths[step, env]
        earliest = length - 1 if strategy == FINAL else (step - start) % size if strategy == FUTURE else 0
        chosen = earliest + int(next_uniform(stream) * (length - earliest))
        goals[row] = (start + chosen) % size * n_envs + env
