"""The quicker layout of images changes nothing but rounding."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.dqn import CnnPolicy as DqnCnnPolicy

from tune.algorithms.images import speed_up_cnns


def test_an_update_has_sb3s_gradients_and_acting_has_its_digits():
    torch.manual_seed(0)
    plain = NatureCNN(spaces.Box(0, 255, (4, 36, 36), np.uint8))
    speed_up_cnns(quick := copy.deepcopy(plain))
    layouts, images = [], torch.rand(8, 4, 36, 36)
    quick.cnn[0].register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[0].is_contiguous()))
    for network in (plain, quick):
        network(images).square().sum().backward()
    for theirs, ours in zip(plain.parameters(), quick.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-5)
    assert torch.equal(quick.eval()(images), plain.eval()(images))
    assert layouts == [False, True]


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ActorCriticCnnPolicy, {}),
        (ActorCriticCnnPolicy, {"share_features_extractor": False}),
        (ActorCriticCnnPolicy, {"normalize_images": False}),
        (DqnCnnPolicy, {}),
    ],
)
def test_a_policy_reads_frames_as_sb3s_does_and_leaves_them_alone(kind, options, channels):
    torch.manual_seed(0)
    space = spaces.Box(0, 255, (channels, 36, 36), np.uint8)
    plain = kind(space, spaces.Discrete(3), lambda _: 1e-3, **options)
    speed_up_cnns(quick := copy.deepcopy(plain))
    frames = torch.randint(256, (8, *space.shape), dtype=torch.uint8)
    before = frames.clone()

    def values(policy):
        return policy.q_net(frames) if kind is DqnCnnPolicy else policy(frames)[1]

    torch.testing.assert_close(values(quick), values(plain), rtol=1e-4, atol=1e-3)
    assert torch.equal(values(quick.eval()), values(plain.eval()))
    assert torch.equal(frames, before)
