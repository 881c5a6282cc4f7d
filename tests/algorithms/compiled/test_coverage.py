import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from tests.algorithms.compiled.cases import COMPILED, SEEDS, draw_case
from tests.algorithms.compiled.toy_envs import ACTION_SPACES, OBSERVATION_SPACES, ToyEnv
from tune.algorithms.compiled import why_not_covered

VECTOR, BOX = OBSERVATION_SPACES["vector"], ACTION_SPACES["box"]
IMAGES = spaces.Box(0, 255, (1, 36, 36), np.uint8)


class OwnPolicy(ActorCriticPolicy): ...


class OwnExtractor(FlattenExtractor): ...


class OwnBuffer(RolloutBuffer): ...


@pytest.mark.parametrize("algo", COMPILED)
def test_the_tested_configurations_are_covered(algo):
    for seed in SEEDS:
        case = draw_case(algo, seed)
        params = case.params | {"device": "cpu"}
        assert why_not_covered(algo, params, case.observation_space, case.action_space) is None


@pytest.mark.parametrize(
    ("algo", "params", "space", "reason"),
    [
        ("ppo", {"policy": "CnnPolicy"}, IMAGES, "image observations"),
        ("ppo", {"policy": "MultiInputPolicy"}, spaces.Dict(camera=IMAGES), "image observations"),
        ("a2c", {"policy": OwnPolicy}, VECTOR, "the policy OwnPolicy"),
        ("ppo", {"policy_kwargs": {"features_extractor_class": OwnExtractor}}, VECTOR, "OwnExtractor"),
        ("ppo", {"policy_kwargs": {"activation_fn": torch.nn.PReLU}}, VECTOR, "the activation PReLU"),
        ("a2c", {"policy_kwargs": {"optimizer_class": torch.optim.SGD}}, VECTOR, "the optimizer SGD"),
        ("ppo", {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}}, VECTOR, "amsgrad"),
        ("ppo", {"rollout_buffer_class": OwnBuffer}, VECTOR, "OwnBuffer"),
        (
            "ppo_lstm",
            {"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_kwargs": {"dropout": 0.1}}},
            VECTOR,
            "dropout",
        ),
    ],
)
def test_the_reason_is_given_and_the_constructor_refuses(algo, params, space, reason):
    params = {"policy": "MlpPolicy", "device": "cpu"} | params
    assert reason in why_not_covered(algo, params, space, BOX)
    with pytest.raises(ValueError, match=f"does not cover .*{reason}"):
        COMPILED[algo](env=ToyEnv(space), **params)


def test_other_devices_and_algorithms_are_not_covered(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert why_not_covered("ppo", {"policy": "MlpPolicy", "device": "cuda"}, VECTOR, BOX) == "the cuda device"
    assert why_not_covered("trpo", {"policy": "MlpPolicy"}, VECTOR, BOX) == "the algorithm trpo"
