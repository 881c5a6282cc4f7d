"""Quicker updates of SB3's CNN on the CPU."""

from functools import partial
from typing import Any

import torch
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn


def put_channels_last(cnn: nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    """Only in an update: a few frames gain nothing, and the agent then acts exactly as it does in plain SB3."""
    (images,) = inputs
    in_update = cnn.training and images.is_cpu and images.ndim == 4
    return (images.contiguous(memory_format=torch.channels_last),) if in_update else inputs


def features_of_frames(network: Any, frames: torch.Tensor, *extractor: Any) -> torch.Tensor:
    """SB3's `extract_features`, with one copy of a minibatch as floats. It would make three, of 30 MB on Atari."""
    if not (network.training and frames.is_cpu and frames.dtype == torch.uint8):
        return type(network).extract_features(network, frames, *extractor)
    return network.features_extractor(frames.contiguous(memory_format=torch.channels_last).float().div_(255))


def speed_up_cnns(policy: nn.Module) -> None:
    """Convolutions are quicker when a pixel's channels lie side by side. The weights and saved files stay SB3's.

    Other networks are left alone, since their code may `view` what a convolution returns.
    """
    for module in policy.modules():
        if type(module) is NatureCNN:
            module.cnn.register_forward_pre_hook(put_channels_last)
        has_one_cnn = type(getattr(module, "features_extractor", None)) is NatureCNN
        is_sb3s = type(module).__module__.startswith(("stable_baselines3.", "sb3_contrib."))
        if (
            has_one_cnn
            and is_sb3s
            and module.normalize_images
            and getattr(module, "share_features_extractor", True)
        ):
            vars(module)["extract_features"] = partial(features_of_frames, module)
