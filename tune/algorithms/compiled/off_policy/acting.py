"""From a batch of observations to the actions of an off-policy algorithm."""

from typing import Any, Literal

import numpy as np
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)

from tune.algorithms.compiled.distributions import drawn, require_finite_output
from tune.algorithms.compiled.env_actions import EnvActions
from tune.algorithms.compiled.kernels import draws, exploration
from tune.algorithms.compiled.layers import Use
from tune.algorithms.compiled.observations import Features
from tune.algorithms.compiled.off_policy.actors import Actor
from tune.algorithms.compiled.off_policy.parts import CompiledParts
from tune.algorithms.compiled.program import Kept, Program

Way = Literal["at random", "sample", "mode"]


class Acting:
    """`choose` leaves the actions in `env_actions`."""

    def __init__(self, kind: type[Actor], network: Any, parts: CompiledParts, rows: int, use: Use) -> None:
        self._features, self.weights, self._stream = (
            Features(network, rows),
            parts.weights[network],
            parts.stream,
        )
        self.actor = kind(network, parts, self._features.values, use)
        self.env_actions = EnvActions(network.action_space, self.actor.actions)
        self.choices, self._programs = int(getattr(network.action_space, "n", 0)), Kept()
        self._noise = np.zeros((3, *self.env_actions.shaped.shape))  # its mean, sigma and state

    def _write(self, way: Way, noisy: bool) -> Program:
        program, actions = Program(), self.actor.actions
        if way == "at random":
            program.call(exploration.random_actions, self._stream, self.choices, actions)
        else:
            self._features.encode(program)
            require_finite_output(
                program, self.actor.choose(program, self._stream if way == "sample" else None)
            )
        if noisy:
            mean, sigma, state = self._noise.reshape(3, *actions.shape)
            noise = drawn(program, draws.normal, self._stream, actions.shape)
            program.call(exploration.add_action_noise, mean, sigma, "theta", "dt", noise, state, actions)
        return program

    def reset_noise(self) -> None:
        assert self.actor.matrices is not None
        self.actor.matrices.redraw(self._stream)

    def stock_noises(self, action_noise: ActionNoise) -> list[Any]:
        """One for each env if they are SB3's own kinds, which `choose` can add; and else none."""
        noises: list[Any] = (
            action_noise.noises if type(action_noise) is VectorizedActionNoise else [action_noise]
        )
        is_stock = type(noises[0]) in (NormalActionNoise, OrnsteinUhlenbeckActionNoise)
        return noises if is_stock and (len(noises), *np.shape(noises[0]._mu)) == self._noise.shape[1:] else []

    def choose(self, observations: Any, way: Way, noises: list[Any] | None = None) -> None:
        program = self._programs.get((way, bool(noises)), self._write, way, bool(noises))
        if way != "at random":
            self._features.write(observations)
        if way == "sample" and self.actor.matrices:
            self.actor.matrices.adopt()
        if not noises:
            program.run()
            return
        # The noises keep their own state, since SB3 resets and saves it, and callbacks change their sigma.
        mean, sigma, state = self._noise
        for row, noise in enumerate(noises):
            mean[row], sigma[row], state[row] = noise._mu, noise._sigma, getattr(noise, "noise_prev", 0)
        program.run(theta=getattr(noise, "_theta", 1), dt=getattr(noise, "_dt", 1))
        if type(noise) is OrnsteinUhlenbeckActionNoise:
            for row, noise in enumerate(noises):
                noise.noise_prev = state[row].copy()
