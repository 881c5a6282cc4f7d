"""A small Gaussian process with a Matérn 5/2 kernel, for noisy values of unit variance.

It does without scipy, whose import would take a worker longer than all the rest of its start.
"""

from collections.abc import Sequence

import numpy as np

NOISE = 0.25  # as a variance
SHORT, MIDDLING, LONG = 0.3, 0.8, 2.0  # length scales, on the unit cube
EVIDENCE_TO_CHANGE = 2.0  # the gain in log likelihood for which a length scale leaves its first value
NOISES = (NOISE, NOISE / 3, NOISE / 10)
EVIDENCE_TO_MOVE = 1.0  # likewise, for a step of `closely_fitted`
MAX_FITS = 32  # which bounds the time of a draw in a space of very many parameters


class GaussianProcess:
    def __init__(
        self, points: np.ndarray, values: np.ndarray, lengths: np.ndarray, noise: float = NOISE
    ) -> None:
        self.lengths, self.noise = lengths, noise
        self._points = points / lengths
        # Bordered by the values, the factor holds them whitened in its last row. The corner need only be large.
        covariance = self._kernel(self._points) + noise * np.eye(len(points))
        corner = 1 + 2 * values @ values / noise
        bordered = np.linalg.cholesky(np.block([[covariance, values[:, None]], [values, corner]]))
        self._factor, self._whitened = bordered[:-1, :-1], bordered[-1, :-1]
        self.log_likelihood = -self._whitened @ self._whitened / 2 - np.log(self._factor.diagonal()).sum()

    def _kernel(self, scaled_points: np.ndarray) -> np.ndarray:
        squared = np.add.outer((self._points**2).sum(axis=1), (scaled_points**2).sum(axis=1))
        distance = np.sqrt(5 * np.maximum(squared - 2 * self._points @ scaled_points.T, 0))
        return np.asarray((1 + distance + distance**2 / 3) * np.exp(-distance))

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at each."""
        solved = np.linalg.solve(self._factor, self._kernel(points / self.lengths))
        return solved.T @ self._whitened, np.sqrt(np.maximum(1 - (solved**2).sum(axis=0), 0))


def fitted_lengths(
    points: np.ndarray, values: np.ndarray, lengths: np.ndarray, groups: Sequence[slice]
) -> np.ndarray:
    """Shorten the length scale of each group of columns that clearly matters more than `lengths` expects."""
    best = GaussianProcess(points, values, lengths)
    changes = [
        (group, length) for length in (MIDDLING, SHORT) for group in groups if lengths[group][0] > length
    ]
    for group, length in changes[:MAX_FITS]:
        shorter = best.lengths.copy()
        shorter[group] = length
        other = GaussianProcess(points, values, shorter)
        if other.log_likelihood > best.log_likelihood + EVIDENCE_TO_CHANGE:
            best = other
    return best.lengths


def closely_fitted(points: np.ndarray, values: np.ndarray, groups: Sequence[slice]) -> GaussianProcess:
    """Fit the noise too, and let length scales go either way, since one objective may ignore a parameter."""
    first = np.full(points.shape[1], MIDDLING)
    best = max(
        (GaussianProcess(points, values, first, noise) for noise in NOISES),
        key=lambda each: each.log_likelihood,
    )
    for group in [*groups, *groups][:MAX_FITS]:
        for factor in (0.5, 2.0):
            lengths = best.lengths.copy()
            lengths[group] *= factor
            other = GaussianProcess(points, values, lengths, best.noise)
            if other.log_likelihood > best.log_likelihood + EVIDENCE_TO_MOVE:
                best = other
                break
    return best
