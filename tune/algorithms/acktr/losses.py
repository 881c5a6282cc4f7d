"""ACKTR's two losses. Every argument has one entry for each sample, shape (N,)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class ActorCriticLosses(NamedTuple):
    """Scalar tensors, or floats."""

    policy_loss: Any
    value_loss: Any
    entropy_loss: Any

    def total(self, vf_coef: float, ent_coef: float) -> Any:
        return self.policy_loss + vf_coef * self.value_loss + ent_coef * self.entropy_loss


def actor_critic_losses(
    values: Tensor, log_probs: Tensor, entropies: Tensor | None, advantages: Tensor, returns: Tensor
) -> ActorCriticLosses:
    """A2C's terms: -mean(advantage log p), mean((V - return)²) and -mean(entropy)."""
    return ActorCriticLosses(
        policy_loss=-(advantages * log_probs).mean(),
        value_loss=(values - returns).square().mean(),
        # Without a closed form, -log p of the sampled actions estimates the entropy.
        entropy_loss=log_probs.mean() if entropies is None else -entropies.mean(),
    )


def fisher_loss(values: Tensor, log_probs: Tensor, vf_fisher_coef: float) -> Tensor:
    """mean(log p) - vf_fisher_coef mean((V - y)²), where y is drawn from N(V, 1) and then held fixed.

    It is never minimised: the spread of its per-sample gradients is the curvature.
    """
    targets = values.detach() + torch.randn_like(values)
    return log_probs.mean() - vf_fisher_coef * (values - targets).square().mean()


def standardise(advantages: Tensor) -> Tensor:
    """(A - mean) / std. The population deviation, so that a single sample gives 0 and not NaN."""
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
