"""Random generators that belong to a model, so that an env that seeds the global ones cannot disturb it."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p, cast
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from stable_baselines3.common.base_class import BaseAlgorithm


class Generators:
    """They take over the streams of `np.random.seed(seed)` and `torch.manual_seed(seed)`.

    The global generators are given other streams. An env that draws from them would otherwise get the very
    numbers that choose the agent's actions.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self.numpy = np.random.RandomState(seed)
        self.torch = torch.Generator(device).manual_seed(seed)
        np.random.seed([seed, 1])

    @cached_property
    def stream(self) -> np.ndarray:
        """`numpy` for the kernels: the addresses of its state and functions, and room for a spare normal."""
        bits = self.numpy._bit_generator.ctypes
        functions = (cast(function, c_void_p).value for function in (bits.next_double, bits.next_uint32))
        return np.array([bits.state_address, *functions, 0, 0], np.int64)

    def __getstate__(self) -> dict[str, Any]:
        """A copy's state lies at another address."""
        return {"numpy": self.numpy, "torch": self.torch}

    def _global_torch(self) -> torch.Generator:
        if self.torch.device.type != "cuda":
            return torch.default_generator
        index = self.torch.device.index
        return torch.cuda.default_generators[torch.cuda.current_device() if index is None else index]

    def take_over_torch(self) -> None:
        """Call it once the weights have been drawn, to go on from there."""
        shared = self._global_torch()
        self.torch.set_state(shared.get_state())
        shared.manual_seed(shared.initial_seed() ^ 0x5EED_5EED)

    @contextmanager
    def as_global_torch(self) -> Iterator[None]:
        """For code that can draw only from torch's global generator."""
        shared = self._global_torch()
        theirs = shared.get_state()
        shared.set_state(self.torch.get_state())
        try:
            yield
        finally:
            self.torch.set_state(shared.get_state())
            shared.set_state(theirs)

    @contextmanager
    def as_global_numpy(self) -> Iterator[None]:
        """For code that can draw only from numpy's global generator."""
        theirs = get_bit_generator()
        set_bit_generator(self.numpy._bit_generator)
        try:
            yield
        finally:
            set_bit_generator(theirs)


class OwnGenerators(BaseAlgorithm):
    """A mixin that keeps `generators`. `set_random_seed` seeds them, and a saved model does not hold them."""

    generators: Generators

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self.generators = Generators(seed, self.device)
        elif not hasattr(self, "generators"):
            self.generators = Generators(np.random.randint(2**31), self.device)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "generators"]


@contextmanager
def drawing_afresh(model: BaseAlgorithm, seed: int) -> Iterator[None]:
    """Let a model sample from new generators for a while, and then go on with its own as if it had not.

    As with `set_random_seed`, the global generators change.
    """
    if not isinstance(model, OwnGenerators):
        yield
        return
    own, model.generators = model.generators, Generators(seed, model.device)
    model.generators.take_over_torch()
    try:
        yield
    finally:
        model.generators = own
