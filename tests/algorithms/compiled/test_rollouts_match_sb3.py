"""Given the same actions, a rollout fills the buffer as SB3 does; and `predict` answers as SB3 does."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.algorithms.compiled.cases import (
    COMPILED,
    SEEDS,
    STOCK,
    Watch,
    arrays,
    assert_close,
    collect,
    draw_case,
    slow_after,
)
from tests.algorithms.compiled.toy_envs import ACTION_SPACES
from tune.algorithms.compiled.network import SteppingNetwork
from tune.algorithms.compiled.program import Program


def replay(stock, actions):
    """Make SB3's distribution "sample" the given actions."""
    shape = (-1,) if isinstance(stock.action_space, spaces.Discrete) else actions.shape[1:]
    dtype = torch.float32 if isinstance(stock.action_space, spaces.Box | spaces.MultiBinary) else torch.int64
    steps = iter(torch.tensor(actions, dtype=dtype))
    stock.policy.action_dist.sample = lambda: next(steps).reshape(shape)


@pytest.mark.parametrize("seed", slow_after(14, SEEDS))
@pytest.mark.parametrize("algo", ["ppo", "ppo_lstm"])
def test_buffers_and_env_actions_match(algo, seed):
    case = draw_case(algo, seed)
    stock, compiled = case.build(STOCK), case.build(COMPILED)
    for _ in range(2):
        assert collect(compiled)
        replay(stock, compiled.rollout_buffer.actions)
        collect(stock)
        actual, expected = arrays(compiled.rollout_buffer), arrays(stock.rollout_buffer)
        assert actual.keys() == expected.keys()
        for name in expected:
            # SB3's float32 loses digits in log(1 - a^2) when a squashed action is near its bound.
            loose = name == "log_probs" and stock.policy.squash_output
            assert_close(actual[name], expected[name], 5e-3 if loose else 2e-5, name)
    assert compiled.num_timesteps == stock.num_timesteps
    assert_close(compiled.env.envs[0].actions, stock.env.envs[0].actions)


@pytest.mark.parametrize("seed", slow_after(14, SEEDS))
@pytest.mark.parametrize("algo", ["ppo", "ppo_lstm"])
def test_predict_matches(algo, seed):
    model = draw_case(algo, seed).build(COMPILED)
    collect(model)
    # gSDE's noise is fixed between resets, so its samples can be compared too.
    deterministic = not model.use_sde or seed % 3 == 0
    observations, state, starts = model.env.reset(), None, None
    for _ in range(9):
        expected, expected_state = model.policy.predict(observations, state, starts, deterministic)
        actions, state = model.predict(observations, state, starts, deterministic)
        assert_close(actions, expected)
        if algo == "ppo_lstm":
            assert_close(state, expected_state)
        observations, _, starts, _ = model.env.step(actions)
    single = model.observation_space.sample()
    expected = model.policy.predict(single, deterministic=deterministic)[0]
    assert_close(model.predict(single, deterministic=deterministic)[0], expected)


@pytest.mark.parametrize("kind", [*ACTION_SPACES, "sde"])
def test_sampled_actions_follow_sb3s_distribution(kind):
    case = draw_case("ppo", 0)
    case.action_space = ACTION_SPACES.get(kind, ACTION_SPACES["box"])
    case.params |= {"use_sde": kind == "sde", "policy_kwargs": {"net_arch": [8], "log_std_init": -1}}
    model, count = case.build(COMPILED), 20_000
    with torch.no_grad():
        model.policy.action_net.bias.normal_()
    observations = np.ones((count, 5), np.float32)
    compiled = model._compiled_policy()
    network, program = SteppingNetwork(model.policy, compiled.weights, count, "rollout"), Program()
    network.act(program, compiled.stream)
    network.features.write(observations)
    if model.use_sde:
        network.distribution.matrices.redraw(compiled.stream)
        model.policy.reset_noise(count)
    program.run()
    expected = model.policy(torch.tensor(observations))[0].detach().reshape(count, -1).numpy()
    for actual_dim, expected_dim in zip(network.distribution.actions.T, expected.T, strict=True):
        for threshold in np.quantile(expected_dim, [0.02, 0.1, 0.3, 0.5, 0.7, 0.9]):
            share = np.mean(expected_dim <= threshold)
            assert np.mean(actual_dim <= threshold) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize(("frequency", "draws"), [(-1, 1), (3, 4)])
def test_gsde_noise_is_redrawn_on_schedule(frequency, draws):
    case = draw_case("ppo", 5)
    case.params |= {"n_steps": 12, "sde_sample_freq": frequency}
    model, seen = case.build(COMPILED), set()
    collect(model, Watch(lambda _: seen.add(model.policy.action_dist.exploration_mat.sum().item())))
    assert len(seen) == draws


def test_a_stopped_rollout_leaves_the_state_that_sb3_leaves():
    case = draw_case("ppo_lstm", 0)
    stock, compiled = case.build(STOCK), case.build(COMPILED)
    assert not collect(compiled, Watch(lambda callback: callback.n_calls < 4))
    replay(stock, compiled.rollout_buffer.actions)
    assert not collect(stock, Watch(lambda callback: callback.n_calls < 4))
    assert compiled.num_timesteps == stock.num_timesteps
    assert_close(compiled._last_obs, stock._last_obs)
    torch.testing.assert_close(tuple(compiled._last_lstm_states), tuple(stock._last_lstm_states))
