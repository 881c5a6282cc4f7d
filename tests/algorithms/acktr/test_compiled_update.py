"""From the same weights, K-FAC state and rollout, the compiled update is the torch one to float32 rounding."""

import copy
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.algorithms.compiled.cases import assert_close, collect, draw_case, flat_weights, slow_after
from tests.algorithms.compiled.toy_envs import MaskedToyEnv
from tune.algorithms.acktr import ACKTR, compiled_kfac
from tune.algorithms.compiled import warm_up
from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import eigen

NETWORK_OPTIONS = {"net_arch", "activation_fn", "ortho_init", "log_std_init", "share_features_extractor"}
NETWORK_OPTIONS |= {"lstm_hidden_size", "n_lstm_layers", "enable_critic_lstm", "shared_lstm"}


def build_pair(like, seed, **policy_kwargs):
    """ACKTR in torch and compiled, on the spaces and the network of one of the engine's cases."""
    case, pick = draw_case(like, seed), random.Random(seed).choice
    network = {name: value for name, value in case.params["policy_kwargs"].items() if name in NETWORK_OPTIONS}
    case.params = {name: case.params[name] for name in ("policy", "seed", "n_steps", "ent_coef", "vf_coef")}
    case.params |= {
        "policy_kwargs": network | policy_kwargs,
        "learning_rate": pick([0.003, 0.03]),
        "kfac_clip": pick([1e-4, 0.1]),
        "kfac_update": pick([1, 2]),
        "vf_fisher_coef": pick([1.0, 0.3]),
        "max_grad_norm": pick([0.5, None]),
    }
    if not isinstance(case.action_space, spaces.Box) and seed % 2:
        case.env_class, case.params["masks"] = MaskedToyEnv, True
    models = []
    for compiled in (False, True):
        case.params["compiled_rollouts"] = compiled
        models.append(case.build({like: ACKTR}))
        models[-1].policy.optimizer.cold_updates = models[-1].policy.optimizer.averaged_updates = 2
    return models


def assert_updates_match(reference, compiled, monkeypatch):
    gradients, step = [], compiled_kfac.CompiledKFAC.step

    def record_and_step(self):
        gradients[:] = [self._weights.gradient(parameter).copy() for parameter in self._weights.parameters]
        step(self)

    monkeypatch.setattr(compiled_kfac.CompiledKFAC, "step", record_and_step)
    for update in range(6):
        collect(reference)
        compiled.rollout_buffer = copy.deepcopy(reference.rollout_buffer)
        compiled.policy.load_state_dict(reference.policy.state_dict())
        if update == 3:  # as on loading what torch saved, between two decompositions
            compiled.set_parameters(copy.deepcopy(reference.get_parameters()))
        start = flat_weights(reference)
        for model in (reference, compiled):
            model.generators.torch.manual_seed(update)
            model.train()

        assert dict(compiled.logger.name_to_value) == pytest.approx(
            dict(reference.logger.name_to_value), rel=1e-3, abs=2e-5
        )
        if update >= 2:  # torch clips those of the cold updates in place
            for actual, parameter in zip(gradients, reference.policy.parameters(), strict=True):
                assert_close(actual, parameter.grad, 1e-4)
        change, expected = flat_weights(compiled) - start, flat_weights(reference) - start
        assert np.linalg.norm(change - expected) < 2e-3 * np.linalg.norm(expected)
        assert_close(flat_weights(compiled), flat_weights(reference))

    states = [model.policy.optimizer.state_dict()["state"] for model in (compiled, reference)]
    for index, expected in states[1].items():
        actual = states[0][index]
        assert {name: value.shape for name, value in actual.items()} == {
            n: v.shape for n, v in expected.items()
        }
        for name in expected.keys() & {"input_factor", "output_factor", "diagonal"}:
            assert_close(actual[name], expected[name], name=name)


@pytest.mark.parametrize("seed", slow_after(8, range(21)))
@pytest.mark.parametrize("like", ["a2c", "ppo_lstm"])
def test_losses_gradients_factors_and_weights_match(like, seed, monkeypatch):
    assert_updates_match(*build_pair(like, seed), monkeypatch)


def test_an_lstm_with_a_factor_for_each_gate_matches(monkeypatch):
    assert_updates_match(*build_pair("ppo_lstm", 0, lstm_hidden_size=65, n_lstm_layers=1), monkeypatch)


def test_factors_that_go_to_lapack_match(monkeypatch):
    monkeypatch.setattr(compiled_kfac, "_WIDEST_IN_CACHE", 0)
    assert_updates_match(*build_pair("a2c", 0), monkeypatch)


def test_frozen_weights_are_left_to_torch_and_stay_as_they_are():
    model = build_pair("a2c", 0)[1]
    frozen, other = model.policy.value_net.requires_grad_(False).bias, model.policy.action_net.bias
    before = frozen.clone(), other.clone()
    model.learn(100)
    assert torch.equal(frozen, before[0]) and not torch.equal(other, before[1])


def decompose(factor):
    warm_up("acktr")
    n = len(factor)
    values, basis, inverse = np.zeros(n), zeros(n, n), zeros(n, n)
    return (
        eigen.decompose(np.float32(factor), zeros(4 * n), np.zeros(n), values, basis, inverse),
        values,
        basis,
        inverse,
    )


@pytest.mark.parametrize(
    "kind", ["full", "low rank", "dead units", "graded", "repeated", "zero", "huge", "tiny"]
)
def test_the_eigendecomposition_is_exact_to_rounding(kind):
    generator = np.random.default_rng(0)
    for n in (1, 2, 3, 7, 16, 33, 65, 130, 262):
        rows = generator.normal(size=(2 if kind == "low rank" else 2 * n, n))
        rows *= {
            "dead units": generator.random(n) < 0.5,
            "graded": generator.permutation(np.geomspace(1e-12, 1e4, n)),
            "zero": 0,
            "huge": 1e16,
            "tiny": 1e-12,
        }.get(kind, 1)
        factor = np.eye(n) + np.ones((n, n)) if kind == "repeated" else rows.T @ rows
        found, values, basis, inverse = decompose(factor)
        exact = np.linalg.eigvalsh(factor)
        assert found and values.min() >= 0
        np.testing.assert_array_equal(inverse, basis.T)
        np.testing.assert_allclose(inverse @ basis, np.eye(n), atol=1e-5)
        np.testing.assert_allclose(np.sort(values), exact, atol=3e-6 * exact.max(), rtol=0)
        np.testing.assert_allclose(basis * values @ inverse, factor, atol=3e-6 * exact.max(), rtol=0)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 0), (4, 4), (1, 3)])
def test_a_factor_that_is_not_finite_is_not_decomposed(bad, place):
    factor = np.eye(5) + 1
    factor[place] = factor[place[::-1]] = bad
    assert not decompose(factor)[0]
