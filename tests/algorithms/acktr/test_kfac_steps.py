"""The optimiser's phases, its trust region and its failures."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tune.algorithms.acktr import KFAC
from tune.algorithms.acktr.blocks import eigendecompose


def weights(layer):
    return torch.cat([layer.weight, layer.bias[:, None]], dim=1).detach().flatten()


def update(layer, optimizer, size=1.0):
    """One update on a random batch. Returns the batch's two factors, the gradient and the weights' change."""
    inputs, at_outputs, direction = (torch.randn(6, n, dtype=torch.float64) for n in (3, 2, 2))
    before = weights(layer)
    with optimizer.recording():
        outputs = layer(inputs)
    optimizer.update_curvature((outputs * at_outputs).sum(1).mean(), 6)
    optimizer.zero_grad()
    (size * outputs * direction).sum().backward()
    optimizer.step()
    rows = torch.cat([inputs, torch.ones(6, 1)], dim=1)
    gradient = size * (direction.T @ rows).flatten()
    return rows.T @ rows / 6, at_outputs.T @ at_outputs / 6, gradient, weights(layer) - before


def make_layer(seed=0):
    torch.manual_seed(seed)
    return nn.Linear(3, 2, dtype=torch.float64)


def damped(input_factor, output_factor):
    return torch.kron(output_factor, input_factor) + 0.01 * torch.eye(8, dtype=torch.float64)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.floats(-4, 0), st.floats(-5, -1), st.floats(-4, 7))
def test_a_step_stays_in_the_trust_region(seed, log_lr, log_clip, log_size):
    lr, clip = 10**log_lr, 10**log_clip
    layer = make_layer(seed)
    optimizer = KFAC(layer, lr, kl_clip=clip, cold_updates=0, momentum=0.0)

    *factors, gradient, change = update(layer, optimizer, 10**log_size)

    fisher = damped(*factors)
    unbounded = -lr * torch.linalg.solve(fisher, gradient)
    # The step fills the region, unless the whole natural step already fits.
    expected = min(clip, (unbounded @ fisher @ unbounded).item())
    assert (change @ fisher @ change).item() == pytest.approx(expected, rel=1e-5, abs=0)
    assert torch.cosine_similarity(change, unbounded, dim=0, eps=0) == pytest.approx(1)


def test_the_trust_region_bounds_the_real_kl_divergence():
    layer = make_layer()
    inputs = torch.randn(4000, 3, dtype=torch.float64) * torch.tensor([0.1, 1, 3])
    nn.init.zeros_(layer.weight)
    optimizer = KFAC(layer, kl_clip=0.001, cold_updates=0, momentum=0.0)
    with optimizer.recording():
        old = torch.distributions.Categorical(logits=layer(inputs))
    actions = old.sample()
    optimizer.update_curvature(old.log_prob(actions).mean(), len(inputs))
    (1e4 * old.log_prob(actions) * actions * inputs[:, 2]).mean().backward()
    optimizer.step()

    new = torch.distributions.Categorical(logits=layer(inputs))
    # To second order the divergence is half the squared Fisher length.
    assert torch.distributions.kl_divergence(old, new).mean().item() == pytest.approx(0.0005, rel=0.1)


@pytest.mark.parametrize("decompose_every", [1, 4])
def test_thirty_updates_follow_the_reference_recipe(decompose_every):
    layer = make_layer()
    optimizer = KFAC(layer, 0.25, decompose_every=decompose_every)

    velocity = 0
    for _ in range(11):
        *_, gradient, change = update(layer, optimizer)
        velocity = 0.9 * velocity + gradient * min(1, 0.5 / gradient.norm())
        torch.testing.assert_close(change, -0.25 * velocity, rtol=1e-5, atol=1e-6)

    velocity, seen = 0, []
    for count in range(19):
        *batch, gradient, change = update(layer, optimizer)
        seen.append(batch)
        if count < 10:
            factors = [sum(series) / len(seen) for series in zip(*seen, strict=True)]
        else:
            factors = [0.99 * old + 0.01 * new for old, new in zip(factors, batch, strict=True)]
        if count % decompose_every == 0:
            fisher = damped(*factors)
        natural = torch.linalg.solve(fisher, gradient)
        velocity = 0.9 * velocity + natural * min(1, (0.001 / (0.25**2 * natural @ gradient)).sqrt())
        torch.testing.assert_close(change, -0.025 * velocity)


@pytest.mark.parametrize(("lr", "size"), [(0.0, 1.0), (0.25, 0.0)])
def test_no_rate_or_no_gradient_gives_no_step(lr, size):
    layer = make_layer()
    assert not update(layer, KFAC(layer, lr, cold_updates=0), size)[-1].any()


def test_a_state_dict_restores_the_optimiser_between_decompositions():
    layer = make_layer()
    optimizer = KFAC(layer, cold_updates=2, decompose_every=5)
    for _ in range(4):
        update(layer, optimizer)
    twin = copy.deepcopy(layer)
    restored = KFAC(twin, cold_updates=2, decompose_every=5)
    restored.load_state_dict(optimizer.state_dict())

    for pair in ((layer, optimizer), (twin, restored)):
        torch.manual_seed(1)
        for _ in range(5):
            update(*pair)

    assert torch.equal(weights(layer), weights(twin))


@pytest.mark.parametrize(("cold_updates", "message"), [(11, "weights"), (0, "natural gradient")])
def test_an_infinite_gradient_is_a_numerical_failure(cold_updates, message):
    layer = make_layer()
    with pytest.raises(FloatingPointError, match=message):
        update(layer, KFAC(layer, cold_updates=cold_updates), size=float("inf"))


def test_a_factor_that_is_not_finite_is_a_numerical_failure():
    with pytest.raises(FloatingPointError, match="not finite"):
        eigendecompose(torch.tensor([[1.0, 0], [0, float("nan")]]))


def test_a_failed_decomposition_is_retried_in_double_precision(monkeypatch):
    eigh, working = torch.linalg.eigh, {torch.float64}

    def fragile(matrix):
        if matrix.dtype not in working:
            raise torch.linalg.LinAlgError("did not converge")
        return eigh(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", fragile)
    values, _ = eigendecompose(torch.tensor([[2.0, 1], [1, 2]]))
    torch.testing.assert_close(values, torch.tensor([1.0, 3]))

    working.clear()
    with pytest.raises(FloatingPointError, match="eigendecomposition"):
        eigendecompose(torch.eye(2))
