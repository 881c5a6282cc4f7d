"""Quicker updates of SB3's CNN on the CPU."""

import torch
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn


def put_channels_last(cnn: nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    """Only in an update: a few frames gain nothing, and the agent then acts exactly as it does in plain SB3."""
    (images,) = inputs
    in_update = cnn.training and images.is_cpu and images.ndim == 4
    return (images.contiguous(memory_format=torch.channels_last),) if in_update else inputs


def speed_up_cnns(policy: nn.Module) -> None:
    """Convolutions are quicker when a pixel's channels lie side by side. The weights and saved files stay SB3's.

    Other networks are left alone, since their code may `view` what a convolution returns.
    """
    for module in policy.modules():
        if type(module) is NatureCNN:
            module.cnn.register_forward_pre_hook(put_channels_last)
