"""Turn observations into the rows of features that SB3's flattening extractors make."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim

from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import rows
from tune.algorithms.compiled.program import Program


def batch_size_of(observation: Any, space: spaces.Space) -> int | None:
    """The size of a batch of observations, or None for a single one."""
    if isinstance(space, spaces.Dict):
        if not isinstance(observation, dict):
            raise ValueError(f"expected a dict of observations with the keys {list(space)}")
        return max((batch_size_of(observation[key], part) or 0) for key, part in space.items()) or None
    shape = np.shape(observation)
    if shape == space.shape:
        return None
    if shape[1:] != space.shape:
        raise ValueError(f"expected an observation of shape {space.shape} or a batch of them, not {shape}")
    return shape[0]


class _Part:
    """One space's columns of the features. Each dimension of a discrete one becomes a one-hot vector."""

    def __init__(self, space: spaces.Space, features: np.ndarray, start: int) -> None:
        self._features, self._start = features, start
        self.stop = start + get_flattened_obs_dim(space)
        self.input, self._sizes = features[:, start : self.stop], None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._sizes = np.array(
                space.nvec if isinstance(space, spaces.MultiDiscrete) else [space.n], np.int64
            )
            self.input = np.zeros((len(features), len(self._sizes)), np.int64)
        self.shaped_input = self.input.reshape(len(features), *(space.shape or ()), copy=False)

    def encode(self, program: Program) -> None:
        if (sizes := self._sizes) is not None:
            program.require(
                program.call(rows.one_hot, self.input, sizes, self._features, self._start),
                lambda: ValueError(
                    f"a discrete observation is outside 0 to {(sizes - 1).tolist()}: {self.input}"
                ),
            )


def parts_of(observations: Any) -> dict[str | None, Any]:
    """Observations that are no dict have the key None."""
    return observations if isinstance(observations, dict) else {None: observations}


class Features:
    """The input of a policy, or of an off-policy actor or Q-network: `values` is (rows, features)."""

    def __init__(self, policy: Any, n_rows: int) -> None:
        self.values = zeros(n_rows, int(policy.features_dim))
        space = policy.observation_space
        keys = policy.features_extractor.extractors if isinstance(space, spaces.Dict) else [None]
        self._parts: dict[str | None, _Part] = {}
        start = 0
        for key in keys:
            self._parts[key] = part = _Part(space if key is None else space[key], self.values, start)
            start = part.stop

    def write(self, observations: Any) -> None:
        """Take a batch of observations now, for a program that begins with `encode`."""
        for key, part in self._parts.items():
            part.shaped_input[...] = observations if key is None else observations[key]

    def write_rows(self, observations: Any) -> None:
        """The same from a buffer's sample, whose rows may have another shape than the space."""
        for key, part in self._parts.items():
            part.input[:] = np.asarray(parts_of(observations)[key]).reshape(part.input.shape)

    def encode(self, program: Program, given: dict[str | None, np.ndarray] | None = None) -> None:
        """Fill `values` from the `given` arrays, or else from what was written."""
        for key, part in self._parts.items():
            if given:
                program.copy(given[key], part.input)
            part.encode(program)

    def gather(
        self, program: Program, stored: dict[str | None, Any], samples: np.ndarray
    ) -> dict[str | None, np.ndarray]:
        """The rows `samples` of the `stored` arrays or slots, as they are stored, for `encode`."""
        gathered = {}
        for key, part in self._parts.items():
            fits = part.input.dtype == stored[key].dtype
            gathered[key] = part.input if fits else np.zeros(part.input.shape, stored[key].dtype)
            program.gather(stored[key], samples, gathered[key])
        return gathered
