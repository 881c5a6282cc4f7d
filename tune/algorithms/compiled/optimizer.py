"""Compiled steps for a torch optimiser, on that optimiser's own settings and state."""

import math
import struct

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import optimizers
from tune.algorithms.compiled.kernels.programs import fits_float32
from tune.algorithms.compiled.program import Number, Program
from tune.algorithms.compiled.weights import FlatWeights


def require_finite_loss(program: Program, loss: Number) -> None:
    program.require(program.call(fits_float32, loss), lambda: FloatingPointError(f"the loss is {loss}"))


class FlatOptimizer:
    """Moves the optimiser's state into flat arrays and leaves views of them, so saving needs no copy."""

    def __init__(self, optimizer: torch.optim.Optimizer, weights: FlatWeights) -> None:
        held = [id(parameter) for group in optimizer.param_groups for parameter in group["params"]]
        if len(optimizer.param_groups) != 1 or held != list(map(id, weights.parameters)):
            raise ValueError("the compiled engine needs all weights in one parameter group")
        self._optimizer, self._weights = optimizer, weights
        self._adam = isinstance(optimizer, torch.optim.Adam)
        self._like_tensorflow = isinstance(optimizer, RMSpropTFLike)
        names = ["exp_avg", "exp_avg_sq"] if self._adam else ["square_avg"]
        self._moments = zeros(len(names), len(weights.values))
        self._settings = np.zeros(6 if self._adam else 5)
        if self._like_tensorflow:
            self._moments[0].fill(1)
        self._steps = np.zeros(len(weights.parameters), np.float32)
        for index, parameter in enumerate(weights.parameters):
            state = optimizer.state[parameter]
            views = {"step": self._steps[index, ...]}
            views |= {
                name: weights.part(flat, parameter) for name, flat in zip(names, self._moments, strict=True)
            }
            for name, view in views.items():
                if name in state:
                    view[...] = torch.as_tensor(state[name]).numpy()
                state[name] = torch.from_numpy(view)
        self._first_state = optimizer.state[weights.parameters[0]]

    def serves(self, optimizer: torch.optim.Optimizer, weights: FlatWeights) -> bool:
        """False once the weights, the optimiser or its state have been replaced, as loading does."""
        return (
            optimizer is self._optimizer
            and weights is self._weights
            and optimizer.state.get(weights.parameters[0]) is self._first_state
        )

    def read_settings(self) -> None:
        """Call it before each run of a program that steps: schedules and callbacks change them."""
        options = self._optimizer.param_groups[0]
        lr, epsilon, decay = options["lr"], options["eps"], options["weight_decay"]
        if self._adam:
            decays = (0.0, decay) if options["decoupled_weight_decay"] else (decay, 0.0)
            struct.pack_into("6d", self._settings.data, 0, lr, *options["betas"], epsilon, *decays)
        else:
            epsilons = (epsilon, 0.0) if self._like_tensorflow else (0.0, epsilon)
            struct.pack_into("5d", self._settings.data, 0, lr, options["alpha"], *epsilons, decay)

    def step(self, program: Program, max_grad_norm: Number = math.inf) -> None:
        """Clip the gradients' norm, and update the weights."""
        values, gradients = self._weights.values, self._weights.gradients
        norm = program.call(optimizers.norm, gradients)
        program.require(
            program.call(fits_float32, norm), lambda: FloatingPointError("the gradients hold NaN or infinity")
        )
        kernel = optimizers.adam if self._adam else optimizers.rmsprop
        program.call(
            kernel, values, gradients, self._moments, self._steps, self._settings, norm, max_grad_norm
        )
