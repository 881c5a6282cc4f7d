"""The compiled form of an off-policy policy, whose networks each have their own optimiser or none."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy

from tune.algorithms.compiled.arrays import Scratch
from tune.algorithms.compiled.kernels.optimizers import blend
from tune.algorithms.compiled.layers import Signal, Use
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.program import Kept, Program, Slot
from tune.algorithms.compiled.towers import Tower
from tune.algorithms.compiled.weights import FlatWeights

NewTower = Callable[[Signal], Tower]


class CompiledParts:
    """Shares the weights of each of the policy's networks, and of `loose` tensors such as SAC's entropy's."""

    def __init__(self, policy: BasePolicy, loose: Iterable[torch.Tensor]) -> None:
        self.policy = policy
        self.weights: dict[Any, FlatWeights] = {
            net: FlatWeights(net.parameters()) for net in policy.children()
        }
        self.weights |= {tensor: FlatWeights([tensor]) for tensor in loose}
        self._optimizers: dict[FlatWeights, FlatOptimizer] = {}
        self._scratch = Scratch()
        self.stream = Slot((5,), np.int64)
        self.acting, self.update = Kept(), Kept(1)

    def still_shared(self) -> bool:
        return all(map(FlatWeights.still_shared, self.weights.values()))

    def towers(self, network: Any, use: Use) -> NewTower:
        """Makes towers on a network's weights. Those of an update share their scratch arrays."""
        scratch = self._scratch if use in ("update", "target") else None
        return partial(Tower, self.weights[network], use=use, scratch=scratch)

    def optimizer(self, owner: Any, optimizer: torch.optim.Optimizer) -> FlatOptimizer:
        """Ready for a run, on the settings that it has now."""
        weights = self.weights[owner]
        weights.require_trainable()
        flat = self._optimizers.get(weights)
        if flat is None or not flat.serves(optimizer, weights):
            flat = self._optimizers[weights] = FlatOptimizer(optimizer, weights)
        flat.read_settings()
        return flat

    def follow(self, program: Program, target: torch.nn.Module, source: torch.nn.Module) -> None:
        """Move a target network towards its source, by the setting `tau`."""
        program.call(blend, self.weights[target].values, self.weights[source].values, "tau")
