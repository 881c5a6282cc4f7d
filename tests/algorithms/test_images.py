"""The quicker layout of images changes nothing but rounding."""

import copy

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN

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
