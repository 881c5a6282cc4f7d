"""Advantages and returns of a rollout."""

import math

from tune.algorithms.compiled.kernels.jit import Indices, Matrix, Vector, inlined, kernel


@kernel
def generalized_advantages(
    rewards: Matrix,
    values: Matrix,
    episode_starts: Matrix,
    last_values: Vector,
    last_dones: Vector,
    gamma: float,
    gae_lambda: float,
    advantages: Matrix,
    returns: Matrix,
) -> bool:
    """GAE (arXiv:1506.02438) on (steps, envs) arrays. Returns whether every return is finite.

    With alive = 1 - episode_starts[t + 1]:
        delta = rewards[t] + gamma alive values[t + 1] - values[t]
        advantages[t] = delta + gamma lambda alive advantages[t + 1]
        returns = advantages + values
    """
    finite = True
    for env in range(rewards.shape[1]):
        advantage, next_value, alive = 0.0, last_values[env], 1.0 - last_dones[env]
        for step in range(rewards.shape[0] - 1, -1, -1):
            delta = rewards[step, env] + gamma * alive * next_value - values[step, env]
            advantage = delta + gamma * gae_lambda * alive * advantage
            advantages[step, env] = advantage
            returns[step, env] = advantages[step, env] + values[step, env]
            finite &= math.isfinite(returns[step, env])
            next_value, alive = values[step, env], 1.0 - episode_starts[step, env]
    return finite


@inlined
def advantage_scale(advantages: Vector, samples: Indices, normalize: bool) -> tuple[float, float]:
    """What to subtract from a minibatch's advantages and divide them by: the mean, and the std + 1e-8."""
    n = len(samples)
    if not normalize or n < 2:
        return 0.0, 1.0
    mean, squares = 0.0, 0.0
    for sample in samples:
        mean += advantages[sample]
    mean /= n
    for sample in samples:
        squares += (advantages[sample] - mean) * (advantages[sample] - mean)
    return mean, math.sqrt(squares / (n - 1)) + 1e-8


@kernel
def explained_variance(values: Vector, returns: Vector) -> float:
    """1 - Var(returns - values) / Var(returns), or NaN when the returns are all equal."""
    n = len(values)
    mean_return, mean_error = 0.0, 0.0
    for i in range(n):
        mean_return += returns[i]
        mean_error += returns[i] - values[i]
    spread, unexplained = 0.0, 0.0
    for i in range(n):
        deviation, error = returns[i] - mean_return / n, returns[i] - values[i] - mean_error / n
        spread += deviation * deviation
        unexplained += error * error
    return 1 - unexplained / spread if spread else math.nan
