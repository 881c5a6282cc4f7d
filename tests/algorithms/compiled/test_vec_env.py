import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tests.algorithms.compiled.toy_envs import OBSERVATION_SPACES, ToyEnv
from tune.algorithms.vec_env import FastVecEnv, FastVecNormalize, NonFiniteObservation, check_finite

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (30, 3, 2)).astype(np.float32)


def make(vec_env_class, space=OBSERVATION_SPACES["vector"]):
    env = vec_env_class([partial(ToyEnv, space)] * 3)
    env.seed(0)
    return env


def play(env):
    return [env.reset(), *(env.step(actions) for actions in ACTIONS)]


def assert_same(actual, expected, tolerance=0.0):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), tolerance)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    else:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    "space", [*OBSERVATION_SPACES.values(), spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))])]
)
def test_fast_vec_env_gives_what_dummy_vec_env_gives(space):
    assert_same(play(make(FastVecEnv, space)), play(make(DummyVecEnv, space)))


def test_infos_do_not_change_when_the_env_reuses_them():
    class Reusing(ToyEnv):
        info = None

        def step(self, action):
            self.info = self.info or {"nested": {"count": np.zeros(1)}, "log": []}
            self.info["nested"]["count"] += 1
            self.info["log"].append(1)
            return *super().step(action)[:4], self.info

    infos = play(FastVecEnv([Reusing] * 3))[1][3]
    assert (infos[0]["nested"]["count"], infos[0]["log"]) == (1, [1])


@pytest.mark.parametrize(
    ("space", "options"),
    [
        ("vector", {}),
        ("matrix64", {"clip_obs": 1.0, "clip_reward": 0.5, "gamma": 0.9}),
        ("vector", {"norm_reward": False}),
        ("discrete", {"norm_obs": False}),
        ("vector", {"training": False}),
        ("dict", {"norm_obs_keys": ["z"]}),
    ],
)
def test_fast_normalize_gives_what_vec_normalize_gives(space, options):
    fast = FastVecNormalize(make(FastVecEnv, OBSERVATION_SPACES[space]), **options)
    stock = VecNormalize(make(DummyVecEnv, OBSERVATION_SPACES[space]), **options)
    assert_same(play(fast), play(stock), tolerance=1e-5)
    assert_same(fast.get_original_obs(), stock.get_original_obs())
    assert fast.ret_rms.var == pytest.approx(stock.ret_rms.var)


def test_saved_statistics_are_stock_and_load_as_either_class(tmp_path):
    trained = FastVecNormalize(make(FastVecEnv), gamma=0.9)
    play(trained)
    path = tmp_path / "statistics.pkl"
    trained.save(path)
    assert b"tune" not in path.read_bytes()
    assert type(pickle.loads(path.read_bytes())) is VecNormalize
    fast, stock = FastVecNormalize.load(path, make(FastVecEnv)), VecNormalize.load(path, make(DummyVecEnv))
    assert type(fast) is FastVecNormalize
    assert_same(fast.obs_rms.mean, trained.obs_rms.mean)
    assert_same(play(fast), play(stock), tolerance=1e-5)


class Faulty(ToyEnv):
    def __init__(self, at_reset=0.0, observation=0.0, reward=0.0, ends=False):
        super().__init__()
        self.faults = at_reset, observation, reward, ends

    def reset(self, **kwargs):
        return np.full(5, self.faults[0], np.float32), {}

    def step(self, action):
        return np.full(5, self.faults[1], np.float32), self.faults[2], self.faults[3], False, {}


@pytest.mark.parametrize(
    ("faults", "action", "error"),
    [
        ({"at_reset": np.nan}, 0, NonFiniteObservation),
        ({"observation": np.inf}, 0, NonFiniteObservation),
        ({"observation": np.nan, "ends": True}, 0, NonFiniteObservation),
        ({"observation": np.nan, "reward": np.nan}, 0, NonFiniteObservation),
        ({"observation": np.nan}, np.nan, FloatingPointError),
        ({"reward": -np.inf}, 0, FloatingPointError),
    ],
)
def test_a_non_finite_number_is_blamed_on_its_source(faults, action, error):
    env = FastVecEnv([ToyEnv, partial(Faulty, **faults)])
    with pytest.raises(error):
        env.reset()
        env.step(np.full((2, 2), action, np.float32))


@pytest.mark.parametrize("size", [2, 1000])
def test_check_finite_reads_dicts_and_accepts_huge_numbers(size):
    observations = {"count": np.arange(3), "level": np.full(size, 1e308)}
    check_finite(observations, np.ones(2), np.ones(2))
    observations["level"][-1] = np.nan
    with pytest.raises(NonFiniteObservation):
        check_finite(observations, np.ones(2), np.ones(2))
    with pytest.raises(FloatingPointError):
        check_finite(observations, np.ones(2), np.full(2, np.inf))
