"""The kernels that everything else stands on, against numpy and torch."""

import numpy as np
import pytest
import torch

from tests.algorithms.compiled.cases import assert_close
from tune.algorithms.compiled import warm_up
from tune.algorithms.compiled.kernels import activations, matrix, quantiles
from tune.algorithms.compiled.layers import ACTIVATIONS


@pytest.fixture(autouse=True)
def _kernels():
    warm_up()


def fenced(values):
    """A float32 copy between NaNs, and the fence: a kernel that strays reads NaN or breaks the fence."""
    memory = np.full(values.size + 32, np.nan, np.float32)
    inside = memory[16:-16].reshape(values.shape)
    inside[:] = values
    return inside, (memory[:16], memory[-16:])


def test_products_and_transposes_of_every_tile_shape():
    random = np.random.default_rng(0)
    for _ in range(300):
        m, k, n = random.integers(1, [21, 280, 140])
        a, b, start = (random.normal(size=shape) for shape in [(m, k), (k, n), (m, n)])
        transpose_a, rectify, gated = map(bool, random.integers(2, size=3))
        start_rows, gate = random.choice([0, 1, m]), random.normal(size=(m, n))

        c, fence = fenced(start)
        operands = fenced(a.T if transpose_a else a)[0], fenced(b)[0]
        first = c if start_rows == m else fenced(start[:start_rows])[0]
        matrix.product(*operands, c, first, fenced(gate[: m * gated])[0], transpose_a, rectify)
        expected = a @ b + (start[:start_rows] if start_rows else 0)
        expected = np.maximum(expected, 0) if rectify else expected
        assert_close(c, np.float32(expected * (gate > 0) if gated else expected))
        assert np.isnan(fence).all()

        c, fence = fenced(start)
        matrix.add_dots(fenced(a)[0], fenced(b.T)[0], c)
        assert_close(c, np.float32(a @ b + start))
        assert np.isnan(fence).all()

        c, fence = fenced(np.zeros((n, k)))
        matrix.transpose(fenced(b)[0], c)
        np.testing.assert_array_equal(c, np.float32(b.T))
        assert np.isnan(fence).all()


@pytest.mark.parametrize(("module", "kind"), list(ACTIVATIONS.items())[1:])
def test_activations_match_torch_from_tiny_to_huge_inputs(module, kind):
    sizes = np.concatenate([np.geomspace(1e-12, 1e6, 2000), np.linspace(0, 20, 2001)])
    z = np.float32([*sizes, *-sizes])
    exact_z = torch.tensor(z, dtype=torch.float64, requires_grad=True)
    exact = module()(exact_z)
    exact.sum().backward()
    y, gradient = z.copy(), np.ones_like(z)
    activations.activate(kind, z, y)
    activations.backpropagate(kind, z, y, gradient)
    np.testing.assert_allclose(y, exact.detach(), rtol=1e-6, atol=1e-14)
    np.testing.assert_allclose(gradient, exact_z.grad, rtol=0, atol=3e-6)

    y.fill(np.nan)
    activations.activate(kind, y.copy(), y)
    assert np.isnan(y).all()


@pytest.mark.parametrize("n", [1, 2, 3, 8, 25, 50, 75, 129])
def test_columns_are_sorted_and_keep_their_nan(n):
    values = np.random.default_rng(n).normal(size=(n, 37)).astype(np.float32)
    values[-1, 0] = np.nan
    expected = np.sort(values, axis=0)
    quantiles.sort_columns(values)
    np.testing.assert_array_equal(values[:, 1:], expected[:, 1:])
    assert np.isnan(values[0, 0])
