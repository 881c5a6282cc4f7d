"""The global random generators of Python, numpy and torch, which envs and SB3 draw from."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

CPU = torch.device("cpu")


def seed_globals(seed: int, device: torch.device = CPU) -> None:
    """Seed those on the CPU and the one on `device`. torch's own functions would seed every GPU, or the current."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextlib.contextmanager
def restoring_globals(device: torch.device = CPU) -> Iterator[None]:
    """Afterwards they go on as if the block had not run."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    module = None if device.type == "cpu" else torch.get_device_module(device)
    device_state = module and module.get_rng_state(device)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
        if module:
            module.set_rng_state(device_state, device)
