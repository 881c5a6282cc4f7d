"""The hand-differentiated LSTM against torch's, and the layer-normalised policies under RecurrentPPO."""

import io

import pytest
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch import nn

from tests.algorithms.acktr.toy_envs import SMALL_LSTM, SPACES, make_noise_env, same_weights
from tune.algorithms.acktr.lstm import unroll
from tune.algorithms.layer_norm_lstm import (
    CnnLnLstmPolicy,
    LayerNormLstm,
    MlpLnLstmPolicy,
    MultiInputLnLstmPolicy,
)


@pytest.mark.parametrize(("n_steps", "n_layers", "bias"), [(7, 1, True), (7, 2, False), (1, 2, True)])
def test_unroll_has_the_outputs_and_gradients_of_torch(n_steps, n_layers, bias):
    torch.manual_seed(0)
    lstm = nn.LSTM(2, 4, n_layers, bias=bias).double()
    features = torch.randn(3 * n_steps, 2).double().requires_grad_()
    state = torch.randn(n_layers, 3, 4).double(), torch.randn(n_layers, 3, 4).double()
    starts = (torch.arange(3 * n_steps) % 5 == 2).double()
    at_outputs = torch.randn(3 * n_steps, 4).double()

    def run(process):
        outputs, last_state = process(features, state, starts, lstm)
        return outputs, last_state, torch.autograd.grad(outputs, [features, *lstm.parameters()], at_outputs)

    torch.testing.assert_close(run(unroll), run(RecurrentActorCriticPolicy._process_sequence))


def test_layer_normalised_lstm_ignores_the_scale_of_its_weights():
    torch.manual_seed(0)
    lstm, features = LayerNormLstm(3, 8, num_layers=2), torch.randn(5, 2, 3)
    state = torch.zeros(2, 2, 8), torch.zeros(2, 2, 8)
    before, _ = lstm(features, state)
    for cell in lstm.cells:
        cell.gates.weight.data *= 10
        cell.gates.bias.data *= 10

    torch.testing.assert_close(lstm(features, state)[0], before, atol=0.01, rtol=0)


def test_layer_normalised_lstm_carries_its_state():
    torch.manual_seed(0)
    lstm, features = LayerNormLstm(3, 8, num_layers=2), torch.randn(5, 2, 3)
    state = torch.zeros(2, 2, 8), torch.zeros(2, 2, 8)
    whole, _ = lstm(features, state)

    torch.testing.assert_close(lstm(features[2:], lstm(features[:2], state)[1])[0], whole[2:])
    assert not torch.allclose(lstm(features[2:], state)[0], whole[2:], atol=0.01)


@pytest.mark.parametrize(
    ("policy", "observations"),
    [(MlpLnLstmPolicy, "vector"), (CnnLnLstmPolicy, "image"), (MultiInputLnLstmPolicy, "dict")],
)
def test_recurrent_ppo_trains_and_reloads_the_layer_normalised_policies(policy, observations):
    env = make_noise_env(SPACES[observations], SPACES["discrete"])
    model = RecurrentPPO(policy, env, n_steps=8, batch_size=8, n_epochs=1, policy_kwargs=SMALL_LSTM, seed=0)
    before = {name: parameter.clone() for name, parameter in model.policy.named_parameters()}

    model.learn(16).save(file := io.BytesIO())

    assert isinstance(model.policy.lstm_actor, LayerNormLstm)
    assert isinstance(model.policy.lstm_critic, LayerNormLstm)
    assert [name for name, now in model.policy.named_parameters() if torch.equal(now, before[name])] == []
    assert same_weights(RecurrentPPO.load(file), model)


def test_layer_normalised_policies_refuse_options_of_torch_lstm():
    with pytest.raises(ValueError, match="lstm_kwargs"):
        MlpLnLstmPolicy(SPACES["vector"], SPACES["discrete"], lambda _: 0.1, lstm_kwargs={"bias": False})
