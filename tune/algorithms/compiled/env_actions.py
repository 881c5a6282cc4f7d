"""Turn the policy's actions into what SB3 would give the envs."""

import numpy as np
from gymnasium import spaces


class EnvActions:
    """Reads `actions` (rows, dims). Each call returns a new array, which an env may keep."""

    def __init__(self, space: spaces.Space, actions: np.ndarray, dtype: type = np.int64) -> None:
        self.shaped = actions.reshape(len(actions), *(space.shape or ()))
        self._dtype = dtype  # of discrete actions
        self._bounds = None
        if isinstance(space, spaces.Box):
            # numpy is quicker when it need not broadcast or convert.
            self._bounds = [
                np.broadcast_to(bound, self.shaped.shape).copy() for bound in (space.low, space.high)
            ]
            self._ones = np.ones_like(self.shaped)
            self._half_range = 0.5 * (self._bounds[1] - self._bounds[0])

    def make(self, unsquash: bool) -> np.ndarray:
        """Continuous actions are clipped to their bounds, or with `unsquash` rescaled from [-1, 1]."""
        if self._bounds is None:
            return self.shaped.astype(self._dtype)
        low, high = self._bounds
        if unsquash:
            return low + (self.shaped + self._ones) * self._half_range
        return np.minimum(np.maximum(self.shaped, low), high)
