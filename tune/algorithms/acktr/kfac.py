"""The K-FAC optimiser (Martens and Grosse 2015), with ACKTR's trust region (Wu et al. 2017)."""

import math
from contextlib import AbstractContextManager
from itertools import islice

import torch
from torch import Tensor, nn

from tune.algorithms.acktr.blocks import is_finite
from tune.algorithms.acktr.layers import LayerBlocks


class KFAC(torch.optim.Optimizer):
    """Natural-gradient descent with a Kronecker-factored Fisher matrix F. One update is:

        with optimizer.recording():
            loss, fisher_loss = ...  # one forward pass; both are means over n_samples
        optimizer.update_curvature(fisher_loss, n_samples)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    The gradient g becomes v = (F + damping I)⁻¹ g, scaled by min(1, sqrt(kl_clip / (lr² v·g))). So s = lr v
    has sᵀ (F + damping I) s ≤ kl_clip, and the weights move by a running mean of s with decay `momentum`.

    :param network: Any module. `LayerBlocks` decides how the curvature of each layer is approximated.
    :param decompose_every: Updates from one eigendecomposition of the factors to the next.
    :param max_grad_norm: Clips the gradient in the cold updates only.
    :param cold_updates: The first updates, which are plain SGD with momentum.
    :param averaged_updates: The next updates, over which the factors are a plain mean.
    :param decay: The decay of the factors after those.
    """

    def __init__(
        self,
        network: nn.Module,
        lr: float = 0.25,
        *,
        kl_clip: float = 0.001,
        decompose_every: int = 1,
        max_grad_norm: float | None = 0.5,
        momentum: float = 0.9,
        damping: float = 0.01,
        cold_updates: int = 11,
        averaged_updates: int = 10,
        decay: float = 0.99,
    ) -> None:
        self.layers = LayerBlocks(network)
        self.kl_clip = kl_clip
        self.decompose_every = decompose_every
        self.max_grad_norm = max_grad_norm
        self.momentum = momentum
        self.damping = damping
        self.cold_updates = cold_updates
        self.averaged_updates = averaged_updates
        self.decay = decay
        self.step_scale = 1.0  # What the trust region multiplied the last step by.
        parameters = [parameter for block in self.layers.blocks for parameter in block.parameters]
        # The count is in the parameter group so that `state_dict` saves it.
        super().__init__(parameters, {"lr": lr, "updates": 0})

    @property
    def _warm_updates(self) -> int:
        """Natural-gradient steps taken so far; negative during the cold updates."""
        return self.param_groups[0]["updates"] - self.cold_updates

    @property
    def is_cold(self) -> bool:
        return self._warm_updates < 0

    @property
    def averaging_weight(self) -> float:
        """The share of the next batch in the factors."""
        seen = self._warm_updates
        return 1 / (seen + 1) if seen < self.averaged_updates else 1 - self.decay

    @property
    def decomposes_now(self) -> bool:
        return self._warm_updates % self.decompose_every == 0

    def plan_step(self, product: float | None) -> tuple[float, float, float]:
        """Count a step, given v·g or in a cold update None. Returns its scale, momentum and rate:

        velocity = momentum velocity + scale direction, and weights -= rate velocity.
        """
        group = self.param_groups[0]
        # The cold updates' velocity is in other units, so the first natural step starts from rest too.
        momentum = 0.0 if group["updates"] in (0, self.cold_updates) else self.momentum
        if product is not None and not math.isfinite(product):
            raise FloatingPointError("The natural gradient is not finite")
        group["updates"] += 1
        if product is None:
            return 1.0, momentum, group["lr"]
        length, radius = group["lr"] * math.sqrt(product), math.sqrt(self.kl_clip)
        self.step_scale = radius / length if length > radius else 1.0
        return self.step_scale, momentum, group["lr"] * (1 - self.momentum)

    def recording(self) -> AbstractContextManager[None]:
        """The context for the forward pass whose curvature `update_curvature` will measure."""
        return self.layers.recording()

    def update_curvature(self, fisher_loss: Tensor, n_samples: int) -> None:
        """Fold the recorded batch into the factors. It keeps the graph and leaves `.grad` alone.

        `fisher_loss` is the mean log-likelihood of targets drawn from the network's own distribution.
        """
        if self.is_cold:
            return
        probes = [probe for block in self.layers.blocks for probe in block.probes()]
        gradients = iter(torch.autograd.grad(fisher_loss, probes, retain_graph=True, materialize_grads=True))
        weight = self.averaging_weight
        for block in self.layers.blocks:
            state = self.state[block.parameters[0]]
            block.average(state, list(islice(gradients, len(block.probes()))), n_samples, weight)
            if self.decomposes_now:
                block.decompose(state, self.damping)

    def natural_gradient(self) -> tuple[dict[Tensor, Tensor], float]:
        """v = (F + damping I)⁻¹ g by parameter, for the g in `.grad`, and v·g."""
        natural: dict[Tensor, Tensor] = {}
        products = []
        for block in self.layers.blocks:
            gradients = [_gradient(parameter) for parameter in block.parameters]
            parts, product = block.precondition(self.state[block.parameters[0]], gradients)
            natural.update(zip(block.parameters, parts, strict=True))
            products.append(product)
        return natural, torch.stack(products).sum().item()

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        if self.is_cold:
            if self.max_grad_norm is not None:
                nn.utils.clip_grad_norm_(group["params"], self.max_grad_norm)
            gradients = {parameter: _gradient(parameter) for parameter in group["params"]}
            self._descend(gradients, *self.plan_step(None))
        else:
            natural, product = self.natural_gradient()
            self._descend(natural, *self.plan_step(product))
        if not is_finite(torch.cat([parameter.flatten() for parameter in group["params"]])):
            raise FloatingPointError("The weights are not finite")

    def _descend(self, directions: dict[Tensor, Tensor], scale: float, momentum: float, rate: float) -> None:
        states = [self.state[parameter] for parameter in directions]
        velocities = torch._foreach_mul(list(directions.values()), scale)
        if momentum:
            torch._foreach_add_(velocities, [state["velocity"] for state in states], alpha=momentum)
        for state, velocity in zip(states, velocities, strict=True):
            state["velocity"] = velocity
        torch._foreach_sub_(list(directions), velocities, alpha=rate)


def _gradient(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
