"""Whole off-policy models: learning, seeds, saving and loading, and divergence."""

import copy
import io
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from tests.algorithms.acktr.toy_envs import Recall
from tests.algorithms.compiled.cases import Watch, flat_weights
from tests.algorithms.compiled.off_policy_cases import COMPILED, SEEDS, STOCK, OffPolicyCase
from tests.algorithms.compiled.toy_envs import ToyEnv
from tune.algorithms.compiled import why_not_covered
from tune.algorithms.generators import drawing_afresh

every_algo = pytest.mark.parametrize("algo", COMPILED)
pytestmark = pytest.mark.filterwarnings("ignore:The number of environments")


class Aim(Recall):
    """The best action is half the cue."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def step(self, action):
        return np.zeros(2, np.float32), -abs(float(action[0]) - (self.cue - 0.5)), True, False, {}


@every_algo
def test_it_learns_a_task_with_a_known_answer(algo):
    task, best = (Recall, 1) if "dqn" in algo else (Aim, 0)
    params = {
        "learning_rate": 5e-3,
        "batch_size": 32,
        "train_freq": 1,
        "policy_kwargs": {"net_arch": [32, 32]},
    }
    model = COMPILED[algo]("MlpPolicy", task(), seed=0, learning_starts=300, **params).learn(900)
    assert evaluate_policy(model, make_vec_env(task), 20)[0] > best - 0.1


@pytest.mark.parametrize(("algo", "seed"), [("sac", 0), ("tqc", 6), ("td3", 0), ("dqn", 0)])
def test_a_seed_fixes_the_run_even_with_saving_and_predicting_inside_it(algo, seed):
    def disturb(callback):
        with drawing_afresh(callback.model, 1):
            callback.model.predict(callback.locals["new_obs"])
        if callback.n_calls % 15 == 0:
            callback.model.save(io.BytesIO())

    def train(callback=None, **changes):
        model = OffPolicyCase(algo, seed).build(COMPILED, learning_starts=5, **changes)
        return flat_weights(model.learn(60, callback))

    np.testing.assert_array_equal(train(Watch(disturb)), train())
    assert not np.allclose(train(seed=seed + 1), train())


@every_algo
@pytest.mark.parametrize("how", ["load", "set_parameters", "load_from_vector"])
def test_training_goes_on_from_restored_weights_and_optimizer_state(algo, how):
    case = OffPolicyCase(algo, 0)
    trained = case.build(COMPILED, learning_starts=5).learn(40)
    trained.save(file := io.BytesIO())
    restored, before = type(trained).load(file, env=case.env()), flat_weights(trained)
    restored.replay_buffer, restored._vec_normalize_env = trained.replay_buffer, trained._vec_normalize_env
    restored.set_logger(trained.logger)
    if how != "load":
        restored.train(2, 4)
        restored.set_parameters(copy.deepcopy(trained.get_parameters()))
        restored._n_updates = trained._n_updates
        if getattr(trained, "ent_coef_optimizer", None):
            restored.log_ent_coef.data = trained.log_ent_coef.data.clone()
    if how == "load_from_vector":
        restored.policy.load_from_vector(before.copy())
    for model in (trained, restored):
        model._current_progress_remaining = 0.5
        model.set_random_seed(0)
        model.train(2, 4)
    np.testing.assert_array_equal(flat_weights(restored), flat_weights(trained))
    assert not np.array_equal(flat_weights(trained), before)


PLAIN_SB3 = """
import sys
sys.modules["tune"] = sys.modules["numba"] = None
import gymnasium, numpy, sb3_contrib, stable_baselines3
for name, env in zip(sys.argv[1::2], sys.argv[2::2]):
    algorithm = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    model = algorithm.load(name, env=gymnasium.make(env))
    model.load_replay_buffer(name)
    action = model.predict(numpy.ones(model.observation_space.shape), deterministic=True)[0]
    model.learn(8, reset_num_timesteps=False)
    optimizer = getattr(model, "critic", model.policy).optimizer
    print(action.item(), int(optimizer.state_dict()["state"][0]["step"]), model.replay_buffer.size())
"""


@pytest.mark.slow
def test_saved_agents_and_buffers_predict_and_train_on_in_plain_sb3():
    arguments, actions = [], []
    for algo, algorithm in COMPILED.items():
        name, env = STOCK[algo].__name__, "CartPole-v1" if "dqn" in algo else "Pendulum-v1"
        params = {"learning_starts": 8, "train_freq": 1, "buffer_size": 100, "n_steps": 2, "batch_size": 8}
        model = algorithm("MlpPolicy", env, seed=0, **params, **{"use_sde": True} if algo == "tqc" else {})
        model.learn(24).save(name)
        model.save_replay_buffer(name)
        arguments += [name, env]
        actions.append(model.predict(np.ones(model.observation_space.shape), deterministic=True)[0].item())
    # SB3 only warns about an object that it cannot unpickle.
    command = [sys.executable, "-W", "error:Could not deserialize", "-c", PLAIN_SB3, *arguments]
    printed = np.loadtxt(io.StringIO(subprocess.check_output(command, text=True)))
    assert printed[:, 0] == pytest.approx(actions, abs=1e-5)
    assert printed[:, 1:].tolist() == [[24, 32]] * len(COMPILED)


@every_algo
@pytest.mark.parametrize("which", [0, -1])
def test_a_weight_that_is_nan_is_detected_in_any_network(algo, which):
    case = OffPolicyCase(algo, 0)
    for index in range(len(list(case.build(COMPILED).policy.children()))):
        model = case.build(COMPILED, learning_starts=5)
        list(list(model.policy.children())[index].parameters())[which].data.fill_(np.nan)
        with pytest.raises(FloatingPointError):
            model.learn(40)


@every_algo
def test_a_reward_that_overflows_the_loss_does_not_reach_the_weights(algo):
    model = OffPolicyCase(algo, 0).build(COMPILED, learning_starts=100).learn(20)
    model._vec_normalize_env = None
    model.replay_buffer.rewards[:] = np.inf
    with pytest.raises(FloatingPointError, match="loss"):
        model.train(1, 4)
    assert np.isfinite(flat_weights(model)).all()


def test_what_cannot_be_trained_on_is_named():
    model = OffPolicyCase("dqn", 0).build(COMPILED, learning_starts=100)
    with pytest.raises(ValueError, match="replay buffer is empty"):
        model.train(1, 4)
    model.learn(20).replay_buffer.actions[:] = 3
    with pytest.raises(ValueError, match="action outside 0 to 2"):
        model.train(1, 4)
    model.replay_buffer = OffPolicyCase("dqn", 1).build(COMPILED).learn(5).replay_buffer
    with pytest.raises(ValueError, match=r"holds observations of \(3, 4\), not \(5,\)"):
        model.train(1, 4)
    with pytest.raises(ValueError, match="top_quantiles_to_drop_per_net=25"):
        COMPILED["tqc"]("MlpPolicy", ToyEnv(), learning_starts=1, top_quantiles_to_drop_per_net=25).learn(5)


@every_algo
def test_the_tested_configurations_are_covered_and_a_buffer_of_ones_own_is_not(algo):
    class Prioritized(ReplayBuffer): ...

    for case in (OffPolicyCase(algo, seed) for seed in SEEDS):
        params = case.params | {"device": "cpu"}
        assert why_not_covered(algo, params, case.observation_space, case.action_space) is None
    with pytest.raises(ValueError, match="does not cover the replay buffer Prioritized"):
        case.build(COMPILED, replay_buffer_class=Prioritized)
