"""Whole models: learning, seeds, saving and loading, other vector envs, and divergence."""

import copy
import io
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import tune.envs  # noqa: F401
from tests.algorithms.compiled.cases import (
    COMPILED,
    STOCK,
    Watch,
    assert_close,
    collect,
    draw_case,
    flat_weights,
)
from tests.algorithms.compiled.toy_envs import ToyEnv
from tune.algorithms.compiled import CompiledPPO, CompiledRecurrentPPO, CompiledRollouts
from tune.algorithms.compiled.program import Program
from tune.algorithms.generators import drawing_afresh
from tune.algorithms.recurrent import FusedRecurrentPPO
from tune.algorithms.vec_env import FastVecEnv, FastVecNormalize

CATEGORICAL, GAUSSIAN, GSDE = 0, 10, 5  # seeds of `draw_case`
every_algo = pytest.mark.parametrize("algo", COMPILED)


@pytest.mark.slow
def test_an_lstm_learns_a_task_that_needs_memory():
    """Without memory, CartPole with hidden velocities stays near a reward of 50."""
    env = FastVecNormalize(make_vec_env("CartPoleNoVel-v1", 8, vec_env_cls=FastVecEnv), gamma=0.98)
    policy_kwargs = {"lstm_hidden_size": 32, "net_arch": [32], "activation_fn": torch.nn.ReLU}
    params = {"n_steps": 32, "batch_size": 256, "gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 3e-3}
    model = CompiledRecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs=policy_kwargs, **params)
    model.learn(30_000)
    assert evaluate_policy(model, env, 8)[0] > 100


@every_algo
@pytest.mark.parametrize("seed", [CATEGORICAL, GSDE])
def test_a_seed_fixes_the_run_even_with_saving_and_predicting_inside_it(algo, seed):
    case = draw_case(algo, seed)
    undisturbed = case.build(COMPILED).learn(100)

    def disturb(callback):
        with drawing_afresh(callback.model, 1):
            callback.model.predict(callback.locals["new_obs"])
        if callback.n_calls % 15 == 0:
            callback.model.save(io.BytesIO())

    disturbed = case.build(COMPILED).learn(100, Watch(disturb))
    np.testing.assert_array_equal(flat_weights(disturbed), flat_weights(undisturbed))
    case.params["seed"] += 1
    assert not np.allclose(flat_weights(case.build(COMPILED).learn(100)), flat_weights(undisturbed))


def test_an_action_does_not_depend_on_the_rest_of_the_batch():
    model = CompiledRecurrentPPO("MlpLstmPolicy", ToyEnv(), policy_kwargs={"lstm_hidden_size": 20})
    observations = np.random.default_rng(0).normal(size=(40, 5))
    alone = [model.predict(observation, deterministic=True)[0] for observation in observations]
    np.testing.assert_array_equal(model.predict(observations, deterministic=True)[0], alone)


PLAIN_SB3 = """
import sys
sys.modules["tune"] = sys.modules["numba"] = None
import gymnasium, numpy, sb3_contrib, stable_baselines3
for name, path in zip(sys.argv[1::2], sys.argv[2::2]):
    algorithm = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    model = algorithm.load(path, env=gymnasium.make("Pendulum-v1"))
    action = model.predict(numpy.ones(3), deterministic=True)[0]
    model.learn(16, reset_num_timesteps=False)
    print(action[0], int(model.policy.optimizer.state_dict()["state"][0]["step"]))
"""


@pytest.mark.slow
def test_saved_agents_predict_and_train_on_in_plain_sb3(tmp_path):
    minibatches = {"batch_size": 16, "n_epochs": 1}
    lstm = {"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": 8}, **minibatches}
    arguments, actions = [], []
    for name, algorithm, params in [
        ("PPO", CompiledPPO, {"policy": "MlpPolicy", "use_sde": True, **minibatches}),
        ("A2C", COMPILED["a2c"], {"policy": "MlpPolicy"}),
        ("RecurrentPPO", CompiledRecurrentPPO, lstm),
        ("RecurrentPPO", FusedRecurrentPPO, lstm),
    ]:
        model = algorithm(env="Pendulum-v1", n_steps=16, seed=0, **params).learn(32)
        arguments += [name, tmp_path / f"{algorithm.__name__}.zip"]
        model.save(arguments[-1])
        actions.append(model.predict(np.ones(3), deterministic=True)[0][0])
    # SB3 only warns about an object that it cannot unpickle.
    command = [sys.executable, "-W", "error:Could not deserialize", "-c", PLAIN_SB3, *arguments]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    printed = np.loadtxt(io.StringIO(output))
    assert printed[:, 0] == pytest.approx(actions, abs=1e-6)
    assert printed[:, 1].tolist() == [3] * 4


def by_loading(case, trained):
    file = io.BytesIO()
    trained.save(file)
    return type(trained).load(file, env=case.env())


def by_setting_parameters(case, trained):
    model = case.build(COMPILED).learn(1)
    model.set_parameters(copy.deepcopy(trained.get_parameters()))
    return model


def by_replacing_the_tensors(case, trained):
    model = by_loading(case, trained).learn(1, reset_num_timesteps=False)
    model.policy.load_from_vector(flat_weights(trained))
    model.policy.optimizer.load_state_dict(copy.deepcopy(trained.policy.optimizer.state_dict()))
    return model


@every_algo
@pytest.mark.parametrize("restore", [by_loading, by_setting_parameters, by_replacing_the_tensors])
def test_training_goes_on_from_restored_weights_and_optimizer_state(algo, restore):
    case = draw_case(algo, GAUSSIAN)
    trained = case.build(COMPILED).learn(60)
    restored, before = restore(case, trained), flat_weights(trained)
    collect(trained)
    restored.rollout_buffer = copy.deepcopy(trained.rollout_buffer)
    restored.set_logger(trained.logger)
    for model in (trained, restored):
        model._current_progress_remaining = 0.5
        model.set_random_seed(0)
        model.train()
    np.testing.assert_array_equal(flat_weights(restored), flat_weights(trained))
    assert not np.array_equal(flat_weights(trained), before)


def test_predict_follows_load_state_dict():
    model, other = (CompiledPPO("MlpPolicy", ToyEnv(), seed=seed) for seed in (0, 1))
    model.predict(np.ones(5))
    model.policy.load_state_dict(other.policy.state_dict())
    assert_close(*(agent.predict(np.ones(5), deterministic=True)[0] for agent in (model, other.policy)), 1e-7)


def test_the_rollout_mixin_serves_an_update_in_torch():
    class Mixed(CompiledRollouts, A2C): ...

    model = draw_case("a2c", GAUSSIAN).build({"a2c": Mixed})
    before = flat_weights(model)
    model.learn(100)
    assert not np.array_equal(flat_weights(model), before)
    collect(model)
    batch = next(model.rollout_buffer.get())
    values, log_prob, _ = model.policy.evaluate_actions(batch.observations, batch.actions)
    assert_close(batch.old_values, values.detach().flatten())
    assert_close(batch.old_log_prob, log_prob.detach())


def test_other_vector_envs_give_the_same_run():
    def train(vec_env_class):
        env = VecNormalize(VecFrameStack(vec_env_class([ToyEnv] * 2), 3))
        model = CompiledPPO("MlpPolicy", env, n_steps=32, seed=0).learn(128)
        env.close()
        return flat_weights(model)

    expected = train(DummyVecEnv)
    np.testing.assert_array_equal(train(FastVecEnv), expected)
    # SubprocVecEnv hands over float64 rewards, so the last digit can differ.
    assert_close(train(partial(SubprocVecEnv, start_method="fork")), expected, 1e-6)


@every_algo
@pytest.mark.parametrize("seed", [CATEGORICAL, 2, GAUSSIAN, GSDE])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_weight_is_detected_anywhere(algo, seed, bad):
    case = draw_case(algo, seed)
    for index in (0, -1, -2):
        model = case.build(COMPILED)
        list(model.policy.parameters())[index].data.view(-1)[0] = bad
        with pytest.raises(FloatingPointError):
            model.learn(1)


@every_algo
@pytest.mark.parametrize(
    ("column", "value"),
    [("returns", 1e30), ("returns", np.nan), ("advantages", np.inf), ("observations", np.nan)],
)
def test_a_non_finite_loss_is_detected_before_it_reaches_the_weights(algo, column, value):
    model = draw_case(algo, CATEGORICAL).build(COMPILED)
    model.clip_range_vf = model.target_kl = None
    collect(model)
    getattr(model.rollout_buffer, column)[0] = value
    with pytest.raises(FloatingPointError, match="loss"):
        model.train()
    assert np.isfinite(flat_weights(model)).all()


def test_non_finite_gradients_and_rewards_are_detected():
    model = draw_case("ppo", CATEGORICAL).build(COMPILED).learn(1)
    model._compiled.weights.gradients[3] = np.inf
    model._flat_optimizer.step(program := Program(), 0.5)
    with pytest.raises(FloatingPointError, match="gradients"):
        program.run()
    with pytest.raises(FloatingPointError, match="rewards"):
        collect(model, Watch(lambda callback: callback.locals["rewards"].fill(np.nan)))


def test_a_signal_handler_runs_inside_an_update():
    model = CompiledPPO("MlpPolicy", ToyEnv(), n_steps=64, batch_size=8, n_epochs=1).learn(64)
    model.n_epochs = 10**9
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            model.train()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert model._flat_optimizer._steps[0] > 8


def test_predict_refuses_what_does_not_fit():
    model = CompiledRecurrentPPO("MlpLstmPolicy", ToyEnv(), policy_kwargs={"lstm_hidden_size": 8})
    with pytest.raises(ValueError, match="observation of shape"):
        model.predict(np.ones((2, 4)))
    with pytest.raises(ValueError, match="LSTM states of shape"):
        model.predict(np.ones((2, 5)), state=(np.ones((1, 1, 8)),) * 2)
    with pytest.raises(FloatingPointError):
        model.predict(np.full(5, np.nan))
    with pytest.raises(ValueError, match="outside 0 to"):
        draw_case("ppo", 2).build(COMPILED).predict(np.array([6]))


@every_algo
def test_episode_statistics_and_step_counts_are_sb3s(algo):
    def run(classes):
        policy = "MlpLstmPolicy" if algo == "ppo_lstm" else "MlpPolicy"
        epochs = {} if algo == "a2c" else {"n_epochs": 2, "batch_size": 32}
        model = classes[algo](policy, make_vec_env(ToyEnv, 2), n_steps=16, seed=0, **epochs)
        model.learn(50, callback := Watch(lambda _: True))
        lengths = [episode["l"] for episode in model.ep_info_buffer]
        return callback.n_calls, model.num_timesteps, model._n_updates, lengths

    assert run(COMPILED) == run(STOCK)
