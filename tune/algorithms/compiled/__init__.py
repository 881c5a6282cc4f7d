"""SB3's PPO, PPO-LSTM and A2C with their arithmetic in compiled kernels. See docs/performance.md."""

from tune.algorithms.compiled.a2c import CompiledA2C
from tune.algorithms.compiled.coverage import why_not_covered, why_policy_not_covered
from tune.algorithms.compiled.kernels import running_moments  # noqa: F401  (so that warm_up loads it too)
from tune.algorithms.compiled.kernels.jit import load_kernels
from tune.algorithms.compiled.ppo import CompiledPPO, CompiledRecurrentPPO
from tune.algorithms.compiled.rollouts import CompiledRollouts

__all__ = [
    "CompiledA2C",
    "CompiledPPO",
    "CompiledRecurrentPPO",
    "CompiledRollouts",
    "warm_up",
    "why_not_covered",
    "why_policy_not_covered",
]


def warm_up() -> None:
    """Compile every kernel, or load it from the cache. It starts no threads, so it may precede a fork."""
    load_kernels()
