"""A small network learns to tell two noisy spirals apart."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np


def spirals(count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels, radii = generator.integers(2, size=count), generator.uniform(0.3, 2, count)
    angles = 3 * radii + np.pi * labels
    points = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return points + generator.normal(0, 0.15, points.shape), labels


def train(
    out: Path, seed: int = 0, learning_rate: float = 0.01, hidden: int = 16, batch_size: int = 64
) -> Iterator[dict[str, float]]:
    """Yields the validation metrics after each epoch."""
    data, generator = np.random.default_rng(0), np.random.default_rng(seed)
    (points, labels), (val_points, val_labels) = spirals(2000, data), spirals(1000, data)
    first, bias, last = generator.normal(size=(2, hidden)), generator.normal(size=hidden), np.zeros(hidden)
    for _ in range(20):
        for rows in np.array_split(generator.permutation(len(points)), len(points) // batch_size):
            features = np.tanh(points[rows] @ first + bias)
            errors = (0.5 + np.tanh(features @ last / 2) / 2 - labels[rows]) / len(rows)
            back = np.outer(errors, last) * (1 - features**2)
            last -= learning_rate * features.T @ errors
            first -= learning_rate * points[rows].T @ back
            bias -= learning_rate * back.sum(axis=0)
        margins = np.tanh(val_points @ first + bias) @ last * (2 * val_labels - 1)
        yield {"val_loss": np.logaddexp(0, -margins).mean(), "val_accuracy": (margins > 0).mean()}
    np.savez(out / "weights.npz", first=first, bias=bias, last=last)
