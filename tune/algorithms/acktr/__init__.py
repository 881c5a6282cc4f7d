"""ACKTR, the actor-critic that follows a Kronecker-factored natural gradient. See docs/acktr.md."""

from tune.algorithms.acktr.algorithm import ACKTR, why_not_covered
from tune.algorithms.acktr.kfac import KFAC

__all__ = ["ACKTR", "KFAC", "why_not_covered"]
