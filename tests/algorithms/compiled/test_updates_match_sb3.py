"""From the same weights and the same rollout, an update is SB3's to float32 rounding."""

import copy

import numpy as np
import pytest
import torch

from tests.algorithms.compiled.cases import (
    COMPILED,
    MASKED_COMPILED,
    MASKED_SEEDS,
    MASKED_STOCK,
    SEEDS,
    STOCK,
    assert_close,
    collect,
    draw_case,
    draw_masked_case,
    flat_weights,
    slow_after,
)
from tune.algorithms.compiled.optimizer import FlatOptimizer


@pytest.fixture
def gradients(monkeypatch):
    """Each engine's gradients before clipping: a list of arrays for each optimiser step."""
    seen = {"stock": [], "compiled": []}
    clip, step = torch.nn.utils.clip_grad_norm_, FlatOptimizer.step

    def record_and_clip(parameters, limit):
        parameters = list(parameters)
        seen["stock"].append([parameter.grad.numpy().copy() for parameter in parameters])
        return clip(parameters, limit)

    def record(weights):
        seen["compiled"].append([weights.gradient(parameter).copy() for parameter in weights.parameters])

    def record_and_step(self, program, limit):
        program.call_python(record, self._weights)
        step(self, program, limit)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", record_and_clip)
    monkeypatch.setattr(FlatOptimizer, "step", record_and_step)
    return seen


def update_both(stock, compiled, progress_remaining):
    collect(stock)
    compiled.rollout_buffer = copy.deepcopy(stock.rollout_buffer)
    # sb3-contrib's update fails on MultiBinary's int8 actions.
    stock.rollout_buffer.actions = stock.rollout_buffer.actions.astype(np.float32)
    for model in (stock, compiled):
        model._current_progress_remaining = progress_remaining
        model.set_random_seed(0)
        model.train()


@pytest.mark.parametrize("seed", slow_after(14, SEEDS))
@pytest.mark.parametrize("algo", STOCK)
def test_losses_gradients_and_weights_match(algo, seed, gradients):
    case = draw_case(algo, seed)
    assert_updates_match(case.build(STOCK), case.build(COMPILED), gradients)


@pytest.mark.parametrize("seed", MASKED_SEEDS)
@pytest.mark.parametrize("algo", MASKED_STOCK)
def test_they_match_with_action_masks(algo, seed, gradients):
    case = draw_masked_case(algo, seed)
    assert_updates_match(case.build(MASKED_STOCK), case.build(MASKED_COMPILED), gradients)


def assert_updates_match(stock, compiled, gradients):
    start = flat_weights(stock)
    # The second rollout begins inside episodes, with LSTM states and optimiser moments that are not zero.
    for progress_remaining in (0.9, 0.5):
        update_both(stock, compiled, progress_remaining)
        logs, expected_logs = compiled.logger.name_to_value, stock.logger.name_to_value
        assert dict(logs) == pytest.approx(dict(expected_logs), rel=1e-4, abs=2e-5)

    assert gradients["stock"]
    for actual, expected in zip(gradients["compiled"], gradients["stock"], strict=True):
        for actual_part, expected_part in zip(actual, expected, strict=True):
            tolerance = 1e-3 * np.abs(expected_part).max() + 1e-6
            np.testing.assert_allclose(actual_part, expected_part, rtol=0, atol=tolerance)
    change, expected_change = flat_weights(compiled) - start, flat_weights(stock) - start
    assert np.linalg.norm(change - expected_change) < 1e-3 * np.linalg.norm(expected_change)
    assert_close(flat_weights(compiled), flat_weights(stock))
    states = (model.policy.optimizer.state_dict()["state"] for model in (compiled, stock))
    for actual, expected in zip(*(state.values() for state in states), strict=True):
        assert set(actual) == set(expected)
        for name, value in expected.items():
            assert_close(actual[name], np.float32(np.asarray(value)), 1e-4, name)


@pytest.mark.parametrize("algo", ["ppo", "ppo_lstm"])
def test_target_kl_stops_at_the_same_minibatch(algo, gradients):
    case = draw_case(algo, 0)
    case.params |= {
        "n_epochs": 50,
        "batch_size": 4,
        "learning_rate": 1e-3,
        "clip_range": 0.2,
        "target_kl": 1e-3,
    }
    stock, compiled = case.build(STOCK), case.build(COMPILED)
    update_both(stock, compiled, 1.0)
    assert compiled._n_updates == stock._n_updates < 50
    assert len(gradients["compiled"]) == len(gradients["stock"]) > 1


@pytest.mark.parametrize("algo", ["ppo", "ppo_lstm"])
def test_a_buffer_that_a_callback_has_read_gives_the_same_update(algo):
    """The buffer's `get` flattens its arrays."""
    case, weights = draw_case(algo, 5), []
    case.n_envs, case.params["policy_kwargs"]["net_arch"] = 3, [8]
    for reads in (False, True):
        model = case.build(COMPILED)
        collect(model)
        if reads:
            next(model.rollout_buffer.get(4))
        model.train()
        weights.append(flat_weights(model))
    np.testing.assert_array_equal(*weights)


def test_settings_that_change_between_updates_are_followed(gradients):
    case = draw_case("ppo", 0)
    case.params["target_kl"] = None
    stock, compiled = case.build(STOCK), case.build(COMPILED)
    update_both(stock, compiled, 1.0)
    for model in (stock, compiled):
        vars(model).update(ent_coef=0.3, vf_coef=2, max_grad_norm=0.01, n_epochs=2, batch_size=6)
    assert_updates_match(stock, compiled, gradients)
