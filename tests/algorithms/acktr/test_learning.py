"""ACKTR on tasks with known answers, and on tasks that break its arithmetic."""

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from tests.algorithms.acktr.toy_envs import SMALL_LSTM, SMALL_MLP, Aim, Recall, Steady
from tune.algorithms.acktr import ACKTR


def train(policy, make_env, updates, **params):
    sizes = SMALL_LSTM if "Lstm" in policy else SMALL_MLP
    params = {"n_steps": 6, "seed": 0, "policy_kwargs": sizes, "device": "cpu", **params}
    return ACKTR(policy, make_vec_env(make_env, 8), **params).learn(updates * 48)


def score(model, make_env):
    return evaluate_policy(model, make_vec_env(make_env, 8, seed=100), n_eval_episodes=96)[0]


@pytest.mark.parametrize(
    ("policy", "remembers"),
    [
        ("MlpLstmPolicy", True),
        pytest.param("MlpLnLstmPolicy", True, marks=pytest.mark.slow),
        ("MlpPolicy", False),
    ],
)
def test_only_an_lstm_recalls_a_cue(policy, remembers):
    # Episodes of 3 steps against rollouts of 6, so memory must be cleared within a rollout.
    model = train(policy, lambda: Recall(delay=2), updates=80, kfac_clip=0.01)
    assert score(model, lambda: Recall(delay=2)) == (1 if remembers else pytest.approx(0.5, abs=0.15))


def test_continuous_actions_find_their_target():
    assert score(train("MlpPolicy", Aim, updates=80), Aim) > -0.1


@pytest.mark.parametrize("compiled_rollouts", [None, False])
@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_time_limit_is_not_the_end_of_the_rewards(policy, compiled_rollouts):
    model = train(policy, Steady, updates=0, gamma=0.5, compiled_rollouts=compiled_rollouts)
    model.policy.value_net.weight.data.zero_()
    model.policy.value_net.bias.data.fill_(2)  # The true value, 1 / (1 - gamma).

    model.learn(48)

    # Taking the limit for an end would give 1.5 and 1 on an episode's two steps.
    np.testing.assert_allclose(model.rollout_buffer.returns, 2, atol=1e-6)


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy", "MlpLnLstmPolicy"])
def test_huge_rewards_and_a_constant_column_leave_the_weights_finite(policy):
    model = train(policy, lambda: Recall(pay=1e7), updates=25, lr_schedule="constant")
    assert model._n_updates == 25
    assert model.policy.optimizer.step_scale < 1e-4
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("compiled_rollouts", [None, False])
@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize(
    ("make_env", "learning_rate"), [(lambda: Recall(pay=1e30), 0.25), (Aim, 1e6)], ids=["rewards", "rate"]
)
def test_overflow_raises_floating_point_error(policy, make_env, learning_rate, compiled_rollouts):
    with pytest.raises(FloatingPointError):
        train(policy, make_env, updates=30, learning_rate=learning_rate, compiled_rollouts=compiled_rollouts)
