"""The kernels that each algorithm needs, so that none waits for another's to compile."""

from tune.algorithms.compiled.kernels import (
    activations,
    advantages,
    discrete,
    draws,
    eigen,
    exploration,
    gaussian,
    kfac,
    losses,
    lstm,
    matrix,
    optimizers,
    programs,
    quantiles,
    replay,
    rows,
    running_moments,
    sequences,
    squashed,
    temporal_difference,
)
from tune.algorithms.compiled.kernels.jit import load_kernels

_SHARED = (programs, rows, draws, matrix, activations, optimizers, running_moments)
_ON_POLICY = (*_SHARED, advantages, losses, discrete, gaussian)
_RECURRENT = (*_ON_POLICY, lstm, sequences)
_OFF_POLICY = (*_SHARED, exploration, replay, temporal_difference)
_KERNELS = {
    "ppo": _ON_POLICY,
    "a2c": _ON_POLICY,
    "ppo_mask": _ON_POLICY,
    "ppo_lstm": _RECURRENT,
    "acktr": (*_RECURRENT, eigen, kfac),
    "sac": (*_OFF_POLICY, gaussian, squashed),
    "tqc": (*_OFF_POLICY, gaussian, squashed, quantiles),
    "td3": _OFF_POLICY,
    "ddpg": _OFF_POLICY,
    "dqn": (*_OFF_POLICY, quantiles),
    "qrdqn": (*_OFF_POLICY, quantiles),
}


def warm_up(algo: str | None = None) -> None:
    """Compile the kernels of one algorithm or of all, or load them from the cache.

    A model does this for itself. It starts no threads, so it may precede a fork.
    """
    load_kernels(*(() if algo is None else _KERNELS[algo]))
