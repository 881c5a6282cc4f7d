"""An env that seeds the global generators, or draws from them, does not change a run."""

import random

import numpy as np
import pytest
import torch
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import set_random_seed

from tests.algorithms.compiled.cases import flat_weights
from tests.algorithms.compiled.toy_envs import ACTION_SPACES, ToyEnv
from tune.algorithms.acktr import ACKTR
from tune.algorithms.compiled import (
    CompiledA2C,
    CompiledDQN,
    CompiledPPO,
    CompiledRecurrentPPO,
    CompiledSAC,
    CompiledTD3,
)

SMALL = {"net_arch": [8]}
LSTM = {"policy": "MlpLstmPolicy", "policy_kwargs": SMALL | {"lstm_hidden_size": 4}}
MINIBATCHES = {"n_steps": 16, "batch_size": 8, "n_epochs": 1}
REPLAY = {"learning_starts": 10, "batch_size": 8, "buffer_size": 100}
NO_TIMEOUTS = {"handle_timeout_termination": False}


class Meddler(ToyEnv):
    def step(self, action):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(42)
        self.action_space.seed(42)
        return super().step(action)


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        (CompiledA2C, {}),
        (CompiledPPO, MINIBATCHES | {"use_sde": True}),
        (CompiledRecurrentPPO, MINIBATCHES | LSTM),
        (CompiledSAC, REPLAY),
        (CompiledSAC, REPLAY | {"use_sde": True}),
        (CompiledTD3, REPLAY | {"action_noise": NormalActionNoise(np.zeros(2), np.ones(2))}),
        (CompiledDQN, REPLAY | {"exploration_final_eps": 0.5}),
        (CompiledDQN, REPLAY | {"optimize_memory_usage": True, "replay_buffer_kwargs": NO_TIMEOUTS}),
        (ACKTR, {"n_steps": 4}),
        (ACKTR, {"n_steps": 4, "compiled_rollouts": False}),
        (ACKTR, {"n_steps": 4, "compiled_rollouts": False} | LSTM),
    ],
)
def test_an_env_that_seeds_the_global_generators_changes_nothing(algorithm, params):
    def train(kind):
        env = kind(action_space=ACTION_SPACES["discrete" if algorithm is CompiledDQN else "box"])
        arguments = {"policy": "MlpPolicy", "policy_kwargs": dict(SMALL), "seed": 0, "device": "cpu"} | params
        model = algorithm(env=env, **arguments).learn(56)
        np.random.seed(len(kind.__name__))
        torch.manual_seed(len(kind.__name__))
        return np.append(flat_weights(model), model.predict(np.ones((9, 5)))[0])

    np.testing.assert_array_equal(train(Meddler), train(ToyEnv))


def test_a_model_takes_over_the_seeded_streams_and_an_env_gets_other_numbers():
    def draw():
        return {np.random.random(), torch.rand(1).item()}

    set_random_seed(7)
    expected = [draw(), draw()]
    model = ACKTR("MlpPolicy", ToyEnv(), device="cpu")
    model.set_random_seed(7)
    for numbers in expected:
        assert not draw() & numbers
        with model.generators.as_global_numpy(), model.generators.as_global_torch():
            assert draw() == numbers
