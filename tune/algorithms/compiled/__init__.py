"""SB3's algorithms with their arithmetic in compiled kernels. See docs/performance.md."""

from tune.algorithms.compiled.a2c import CompiledA2C
from tune.algorithms.compiled.coverage import why_not_covered, why_policy_not_covered
from tune.algorithms.compiled.families import warm_up
from tune.algorithms.compiled.off_policy.dqn import CompiledDQN, CompiledQRDQN
from tune.algorithms.compiled.off_policy.sac import CompiledSAC, CompiledTQC
from tune.algorithms.compiled.off_policy.td3 import CompiledDDPG, CompiledTD3
from tune.algorithms.compiled.ppo import CompiledMaskablePPO, CompiledPPO, CompiledRecurrentPPO
from tune.algorithms.compiled.rollouts import CompiledRollouts

__all__ = [
    "CompiledA2C",
    "CompiledDDPG",
    "CompiledDQN",
    "CompiledMaskablePPO",
    "CompiledPPO",
    "CompiledQRDQN",
    "CompiledRecurrentPPO",
    "CompiledRollouts",
    "CompiledSAC",
    "CompiledTD3",
    "CompiledTQC",
    "warm_up",
    "why_not_covered",
    "why_policy_not_covered",
]
