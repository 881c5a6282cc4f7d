from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.ppo_recurrent import MlpLstmPolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.algorithms.compiled.toy_envs import OBSERVATION_SPACES, ToyEnv
from tune.algorithms.recurrent import FusedRecurrentPPO, process_sequence_fused

IMAGES = spaces.Box(0, 255, (1, 36, 36), np.uint8)


def evaluate_minibatch(algorithm, policy, space, options):
    """The outputs, the gradients and the number of actor LSTM calls for one minibatch."""
    env = DummyVecEnv([partial(ToyEnv, space)] * 2)
    model = algorithm(policy, env, n_steps=16, seed=0, policy_kwargs={"lstm_hidden_size": 8, **options})
    _, callback = model._setup_learn(100)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 16)
    batch = next(model.rollout_buffer.get(24))
    assert batch.episode_starts.any()
    calls = []
    model.policy.lstm_actor.register_forward_hook(lambda *_: calls.append(1))
    outputs = model.policy.evaluate_actions(
        batch.observations, batch.actions, batch.lstm_states, batch.episode_starts
    )
    sum(output.sum() for output in outputs).backward()
    return outputs, [parameter.grad for parameter in model.policy.parameters()], len(calls)


@pytest.mark.parametrize(
    ("policy", "space", "options"),
    [
        ("MlpLstmPolicy", OBSERVATION_SPACES["vector"], {"n_lstm_layers": 2}),
        ("MlpLstmPolicy", OBSERVATION_SPACES["vector"], {"shared_lstm": True, "enable_critic_lstm": False}),
        ("MultiInputLstmPolicy", OBSERVATION_SPACES["dict"], {"enable_critic_lstm": False}),
        ("CnnLstmPolicy", IMAGES, {"features_extractor_kwargs": {"features_dim": 8}}),
    ],
)
def test_one_lstm_call_gives_sb3_contribs_outputs_and_gradients(policy, space, options):
    *fused, fused_calls = evaluate_minibatch(FusedRecurrentPPO, policy, space, options)
    *stock, stock_calls = evaluate_minibatch(RecurrentPPO, policy, space, options)
    torch.testing.assert_close(fused, stock, rtol=1e-4, atol=1e-5)
    assert fused_calls == 1 < stock_calls


def test_an_episode_start_inside_a_sequence_still_resets_the_state():
    torch.manual_seed(0)
    state = (torch.randn(1, 2, 4), torch.randn(1, 2, 4))
    arguments = (torch.randn(6, 3), state, torch.tensor([0.0, 1, 0, 1, 0, 0]), torch.nn.LSTM(3, 4))
    torch.testing.assert_close(
        process_sequence_fused(*arguments), MlpLstmPolicy._process_sequence(*arguments)
    )


def test_a_policy_keeps_its_own_sequence_step():
    class Custom(MlpLstmPolicy):
        @staticmethod
        def _process_sequence(*arguments):
            return MlpLstmPolicy._process_sequence(*arguments)

    assert FusedRecurrentPPO(Custom, ToyEnv()).policy._process_sequence is Custom._process_sequence


def test_multi_binary_actions_can_be_trained():
    model = FusedRecurrentPPO(
        "MlpLstmPolicy", ToyEnv(action_space=spaces.MultiBinary(2)), n_steps=8, n_epochs=1
    )
    assert np.isfinite(model.learn(8).logger.name_to_value["train/loss"])
