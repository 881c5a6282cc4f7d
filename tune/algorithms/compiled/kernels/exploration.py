"""How off-policy algorithms explore. Shapes: actions and noise (rows, dims)."""

import math

from tune.algorithms.compiled.kernels.draws import next_uniform
from tune.algorithms.compiled.kernels.elementwise import ONE, clipped, f32
from tune.algorithms.compiled.kernels.jit import Indices, Matrix, Matrix64, kernel


@kernel
def random_actions(stream: Indices, choices: int, actions: Matrix) -> None:
    """Uniformly one of the `choices`, or if there are none, a number from -1 to 1."""
    for row in range(actions.shape[0]):
        for dim in range(actions.shape[1]):
            noise = next_uniform(stream)
            actions[row, dim] = math.floor(noise * choices) if choices else 2 * noise - 1


@kernel
def add_action_noise(
    mean: Matrix64,
    sigma: Matrix64,
    theta: float,
    dt: float,
    noise: Matrix64,
    state: Matrix64,
    actions: Matrix,
) -> None:
    """A step of an Ornstein-Uhlenbeck process, which with theta = dt = 1 is plain Gaussian noise:

    state += theta dt (mean - state) + sigma sqrt(dt) noise, and actions = clip(actions + state, -1, 1).
    """
    for row in range(actions.shape[0]):
        for dim in range(actions.shape[1]):
            drift = theta * dt * (mean[row, dim] - state[row, dim])
            state[row, dim] += drift + sigma[row, dim] * math.sqrt(dt) * noise[row, dim]
            action = actions[row, dim] + f32(state[row, dim])
            actions[row, dim] = clipped(action, ONE)
