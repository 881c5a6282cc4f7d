"""Draw a minibatch from the arrays of SB3's replay buffers, which are (steps, envs)."""

from tune.algorithms.compiled.kernels.jit import Indices, Matrix, Vector, Vector64, kernel


@kernel
def draw_transitions(
    noise: Vector64,
    stored_rewards: Matrix,
    dones: Matrix,
    timeouts: Matrix,
    filled: int,
    position: int,
    gamma: float,
    firsts: Indices,
    lasts: Indices,
    rewards: Matrix,
    factors: Matrix,
    discounts: Vector,
) -> None:
    """Uniform `noise` (rows,) picks transitions from the `filled` steps. Each is followed for up to n steps.

    It stops at an episode's end, and at the newest step, the one before `position`. `firsts` and `lasts`
    number its two ends as step * envs + env. Its return is the sum of `factors` times `rewards`, both
    (rows, n), plus its discount times the value after the last step. That is zero if the task ended.
    """
    size, n_envs = dones.shape
    newest = position - 1 if position else size - 1
    for row in range(len(noise)):
        firsts[row] = int(noise[row] * (filled * n_envs))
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
def gather(stored: Vector, samples: Indices, rows: Matrix) -> None:
    """rows = stored[samples], where `stored` is flattened from rows of the same width."""
    width = rows.shape[1]
    for row, sample in enumerate(samples):
        for column in range(width):
            rows[row, column] = stored[sample * width + column]
