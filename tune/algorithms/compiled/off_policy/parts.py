"""The compiled form of an off-policy policy, whose networks each have their own optimiser or none."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import torch
from stable_baselines3.common.policies import BasePolicy

from tune.algorithms.compiled.kernels.optimizers import blend
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.weights import FlatWeights

_ARRAY_SETS_KEPT = 64
Built = TypeVar("Built")


class CompiledParts:
    """Shares the weights of each of the policy's networks, and of `loose` tensors such as SAC's entropy's."""

    def __init__(self, policy: BasePolicy, loose: Iterable[torch.Tensor]) -> None:
        self.policy = policy
        self.weights: dict[Any, FlatWeights] = {
            net: FlatWeights(net.parameters()) for net in policy.children()
        }
        self.weights |= {tensor: FlatWeights([tensor]) for tensor in loose}
        self._optimizers: dict[FlatWeights, FlatOptimizer] = {}
        self._built: dict[Hashable, Any] = {}

    def still_shared(self) -> bool:
        return all(map(FlatWeights.still_shared, self.weights.values()))

    def built(self, key: Hashable, build: Callable[[int], Built], rows: int) -> Built:
        """`build(rows)`, kept for the next time. Each use has its own key, so none disturbs another."""
        found = self._built.get((key, rows))
        if found is None:
            if len(self._built) >= _ARRAY_SETS_KEPT:
                self._built.clear()
            found = self._built[key, rows] = build(int(rows))
        return found

    def optimizer(self, owner: Any, optimizer: torch.optim.Optimizer) -> FlatOptimizer:
        weights = self.weights[owner]
        weights.require_trainable()
        flat = self._optimizers.get(weights)
        if flat is None or not flat.serves(optimizer, weights):
            flat = self._optimizers[weights] = FlatOptimizer(optimizer, weights)
        return flat

    def follow(self, target: torch.nn.Module, source: torch.nn.Module, tau: float) -> None:
        """Move a target network towards its source."""
        blend(self.weights[target].values, self.weights[source].values, tau)
