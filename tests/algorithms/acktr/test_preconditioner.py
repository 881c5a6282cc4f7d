"""The preconditioner against a dense Kronecker product, whose factors are worked out here from scratch."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from tune.algorithms.acktr import KFAC, layers
from tune.algorithms.layer_norm_lstm import LayerNormLstm

DAMPING = 0.01


@pytest.fixture(autouse=True)
def seeded_doubles():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def natural_gradient(network, sample_losses):
    """Give K-FAC one batch and a random gradient."""
    optimizer = KFAC(network, cold_updates=0)
    with optimizer.recording():
        losses = sample_losses()
    optimizer.update_curvature(losses.mean(), len(losses))
    for parameter in network.parameters():
        parameter.grad = torch.randn_like(parameter)
    natural, product = optimizer.natural_gradient()
    assert product == pytest.approx(sum((natural[p] * p.grad).sum().item() for p in natural))
    return natural


def side_by_side(tensors):
    return torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], dim=1)


def assert_solves(natural, parameters, fisher):
    gradient = side_by_side([parameter.grad for parameter in parameters]).flatten()
    expected = torch.linalg.solve(fisher + DAMPING * torch.eye(len(fisher)), gradient)
    torch.testing.assert_close(side_by_side([natural[p] for p in parameters]).flatten(), expected)


def kronecker(inputs, gradients, n_samples, n_biases=1, mask=1):
    inputs = torch.cat([inputs, torch.ones(len(inputs), n_biases)], dim=1).detach()
    return torch.kron(mask * (gradients.T @ gradients) / n_samples, inputs.T @ inputs / len(inputs))


@pytest.mark.parametrize("bias", [True, False])
def test_linear_layers(bias):
    first, second = nn.Linear(3, 4, bias=bias), nn.Linear(4, 2)
    network = nn.Sequential(first, nn.ReLU(inplace=True), second)
    inputs, at_second = torch.randn(9, 3), torch.randn(9, 2)

    natural = natural_gradient(network, lambda: (network(inputs) * at_second).sum(1))

    hidden = first(inputs).relu().detach()
    at_first = at_second @ second.weight.detach() * (hidden > 0)
    assert_solves(natural, list(first.parameters()), kronecker(inputs, at_first, 9, n_biases=int(bias)))
    assert_solves(natural, list(second.parameters()), kronecker(hidden, at_second, 9))


def test_one_sample_gives_the_exact_fisher_matrix():
    network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3), nn.LogSoftmax(1))
    inputs, parameters = torch.randn(1, 3), list(network[0].parameters())

    natural = natural_gradient(network, lambda: network(inputs)[:, 1])

    score = side_by_side(torch.autograd.grad(network(inputs)[0, 1], parameters)).flatten()
    assert_solves(natural, parameters, torch.outer(score, score))


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({}, 0),
        ({"stride": 2, "padding": 1}, 1),
        ({"dilation": 2, "padding": "same"}, 2),
        ({"padding": 1, "padding_mode": "circular"}, 1),
    ],
)
def test_convolutions(options, padding):
    conv = nn.Conv2d(2, 3, kernel_size=3, **options)
    images = torch.randn(4, 2, 6, 5)
    outputs = conv(images)
    at_outputs = torch.randn_like(outputs)

    natural = natural_gradient(conv, lambda: (conv(images) * at_outputs).sum((1, 2, 3)))

    padded = nn.functional.pad(images, [padding] * 4, options.get("padding_mode", "constant"))
    stride, gap = options.get("stride", 1), options.get("dilation", 1)
    patches, gradients = [], []
    for sample, row, column in np.ndindex(4, *outputs.shape[2:]):
        patch = padded[sample, :, row * stride :: gap, column * stride :: gap][:, :3, :3].flatten()
        torch.testing.assert_close(
            conv.weight.flatten(1) @ patch + conv.bias, outputs[sample, :, row, column]
        )
        patches.append(patch)
        gradients.append(at_outputs[sample, :, row, column])
    assert_solves(
        natural, list(conv.parameters()), kronecker(torch.stack(patches), torch.stack(gradients), 4)
    )


@pytest.mark.parametrize("by_gate", [False, True])
def test_lstm_across_episode_starts(by_gate, monkeypatch):
    n_envs, n_steps, size = 2, 5, 3
    if by_gate:
        monkeypatch.setattr(layers, "MAX_UNITS_WITH_JOINT_GATES", size - 1)
    policy = RecurrentActorCriticPolicy(
        spaces.Box(-1, 1, (2,)), spaces.Discrete(2), lambda _: 0.1, net_arch=[], lstm_hidden_size=size
    )
    lstm = policy.lstm_actor
    features, at_outputs = torch.randn(n_envs, n_steps, 2), torch.randn(n_envs, n_steps, size)
    state = torch.randn(1, n_envs, size), torch.randn(1, n_envs, size)
    starts = torch.tensor([[0.0, 0, 1, 0, 0], [1, 0, 0, 0, 1]])

    def sample_losses():
        outputs, _ = policy._process_sequence(features.flatten(0, 1), state, starts.flatten(), lstm)
        return (outputs * at_outputs.flatten(0, 1)).sum(1)

    natural = natural_gradient(policy, sample_losses)

    weights = side_by_side(list(lstm.parameters()))
    inputs, gates, total = [], [], 0
    for env in range(n_envs):
        hidden, cell = state[0][0, env], state[1][0, env]
        for step in range(n_steps):
            if starts[env, step]:
                hidden = cell = torch.zeros(size)
            inputs.append(torch.cat([features[env, step], hidden]))
            gates.append(weights @ torch.cat([inputs[-1], torch.ones(2)]))
            i, f, g, o = gates[-1].chunk(4)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            total = total + hidden @ at_outputs[env, step]
    torch.testing.assert_close(total, sample_losses().sum())  # The loop above is torch's own LSTM.
    at_gates = torch.stack(torch.autograd.grad(total, gates))
    mask = torch.block_diag(*[torch.ones(size, size)] * 4) if by_gate else 1
    fisher = kronecker(torch.stack(inputs), at_gates, n_envs * n_steps, n_biases=2, mask=mask)
    assert_solves(natural, list(lstm.parameters()), fisher)


def test_layer_normalised_lstm():
    lstm = LayerNormLstm(2, 3)
    step = lstm.cells[0]
    features, at_outputs = torch.randn(4, 2, 2), torch.randn(4, 2, 3)
    state = torch.randn(1, 2, 3), torch.randn(1, 2, 3)

    natural = natural_gradient(lstm, lambda: (lstm(features, state)[0] * at_outputs).sum(2).flatten())

    hidden, cell = state[0][0], state[1][0]
    inputs, gates, total = [], [], 0
    for feature, at_output in zip(features, at_outputs, strict=True):
        inputs.append(torch.cat([feature, hidden], dim=1))
        gates.append(step.gates(inputs[-1]))
        i, f, g, o = step.gate_norm(gates[-1]).chunk(4, dim=1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * step.cell_norm(cell).tanh()
        total = total + (hidden * at_output).sum()
    at_gates = torch.cat(torch.autograd.grad(total, gates))
    assert_solves(natural, list(step.gates.parameters()), kronecker(torch.cat(inputs), at_gates, 8))


def test_other_layers_get_an_unbiased_diagonal():
    norm, inputs = nn.LayerNorm(3), torch.randn(3, 3)
    optimizer = KFAC(norm, cold_updates=0)
    # Each sample's noise is ±1, so these 8 batches give the exact expectation.
    for signs in itertools.product([-1.0, 1.0], repeat=3):
        optimizer.update_curvature((norm(inputs).sum(1) * torch.tensor(signs)).mean(), 3)
        optimizer.step()

    exact = norm(inputs).detach().square().mean(0)
    torch.testing.assert_close(optimizer.state[norm.weight]["diagonal"], exact)


def test_log_std_has_the_curvature_of_a_gaussian():
    box = spaces.Box(-1, 1, (2,))
    policy = ActorCriticPolicy(box, box, lambda _: 0.1, net_arch=[], log_std_init=-1.0)

    natural = natural_gradient(policy, lambda: policy.action_net(torch.randn(4, 2)).sum(1))

    def divergence(log_std):
        old = torch.distributions.Normal(0, policy.log_std.detach().exp())
        return torch.distributions.kl_divergence(old, torch.distributions.Normal(0, log_std.exp())).sum()

    assert_solves(natural, [policy.log_std], torch.autograd.functional.hessian(divergence, policy.log_std))


def test_each_trainable_parameter_has_one_block():
    frozen, half_frozen, tied, twin = (nn.Linear(3, 3) for _ in range(4))
    frozen.requires_grad_(False)
    half_frozen.weight.requires_grad_(False)
    twin.weight = tied.weight
    network = nn.ModuleList([frozen, half_frozen, tied, twin, nn.GRU(3, 3), nn.Conv2d(2, 2, 1, groups=2)])

    covered = [id(p) for block in layers.LayerBlocks(network).blocks for p in block.parameters]

    assert sorted(covered) == sorted(id(p) for p in network.parameters() if p.requires_grad)
