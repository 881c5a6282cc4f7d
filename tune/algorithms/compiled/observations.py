"""Turn observations into the rows of features that SB3's flattening extractors make."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim

from tune.algorithms.compiled.arrays import zeros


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


class _Numbers:
    """Box and MultiBinary observations are copied."""

    def __init__(self, columns: np.ndarray) -> None:
        self.columns = columns

    def write(self, values: np.ndarray) -> None:
        self.columns[:] = values.reshape(self.columns.shape)


class _OneHot:
    """Each dimension of a Discrete or MultiDiscrete observation becomes a one-hot vector."""

    def __init__(self, columns: np.ndarray, sizes: np.ndarray) -> None:
        self.columns, self.sizes = columns, sizes
        self.starts = np.cumsum(sizes) - sizes
        self.rows = np.arange(len(columns))[:, None]

    def write(self, values: np.ndarray) -> None:
        choices = values.reshape(len(self.rows), len(self.sizes)).astype(np.int64)
        if ((choices < 0) | (choices >= self.sizes)).any():
            raise ValueError(f"a discrete observation is outside 0 to {(self.sizes - 1).tolist()}: {values}")
        self.columns.fill(0)
        self.columns[self.rows, self.starts + choices] = 1


def _writer(space: spaces.Space, columns: np.ndarray) -> _Numbers | _OneHot:
    if isinstance(space, spaces.Discrete):
        return _OneHot(columns, np.array([space.n], np.int64))
    if isinstance(space, spaces.MultiDiscrete):
        return _OneHot(columns, space.nvec.astype(np.int64))
    return _Numbers(columns)


class Features:
    """The input of a policy, or of an off-policy actor or Q-network: `values` is (rows, features)."""

    def __init__(self, policy: Any, rows: int) -> None:
        self.values = zeros(rows, int(policy.features_dim))
        space = policy.observation_space
        parts: dict[str | None, spaces.Space] = {None: space}
        if isinstance(space, spaces.Dict):
            extractors: Any = policy.features_extractor.extractors
            parts = {key: space[key] for key in extractors}
        self._writers = []
        start = 0
        for key, part in parts.items():
            stop = start + get_flattened_obs_dim(part)
            self._writers.append((key, _writer(part, self.values[:, start:stop])))
            start = stop

    def write(self, observations: Any, samples: np.ndarray | None = None) -> None:
        """Encode a batch of observations, or those of its rows that `samples` names."""
        for key, writer in self._writers:
            values = np.asarray(observations if key is None else observations[key])
            writer.write(values if samples is None else values.take(samples, 0))
