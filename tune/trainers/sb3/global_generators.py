"""The global random generators of Python, numpy and torch, which envs and SB3 draw from."""

import contextlib
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch


def seed_globals(seed: int) -> None:
    """Those on the CPU."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def restoring_globals(gpus: Sequence[torch.device] = ()) -> Iterator[None]:
    """Afterwards they go on as if the block had not run."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=gpus):
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
