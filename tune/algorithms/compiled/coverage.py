"""Which configurations the compiled engine covers.

Each reason completes the sentence "the compiled engine does not cover ...".
"""

from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import (
    DictReplayBuffer,
    DictRolloutBuffer,
    NStepReplayBuffer,
    ReplayBuffer,
    RolloutBuffer,
)
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.utils import get_device

from tune.algorithms.compiled.layers import ACTIVATIONS

_ON_POLICY = {"ppo": PPO, "a2c": A2C, "ppo_lstm": RecurrentPPO, "ppo_mask": MaskablePPO}
_OFF_POLICY = {"sac": SAC, "tqc": TQC, "td3": TD3, "ddpg": DDPG, "dqn": DQN, "qrdqn": QRDQN}
_ALGORITHMS: dict[str, Any] = _ON_POLICY | _OFF_POLICY
_BUFFERS = {
    "rollout": (None, RolloutBuffer, DictRolloutBuffer, MaskableRolloutBuffer, MaskableDictRolloutBuffer),
    "replay": (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, HerReplayBuffer),
}
# The optimisers, with the options that may be on. Some choose only among torch's implementations.
_ADAM_OPTIONS = {"betas", "eps", "weight_decay", "decoupled_weight_decay", "foreach", "fused"}
_OPTIMIZER_OPTIONS = {
    torch.optim.Adam: _ADAM_OPTIONS,
    torch.optim.AdamW: _ADAM_OPTIONS,
    torch.optim.RMSprop: {"alpha", "eps", "weight_decay", "foreach"},
    RMSpropTFLike: {"alpha", "eps", "weight_decay"},
}


def _name(thing: Any) -> str:
    return getattr(thing, "__name__", str(thing))


def _stock_policies(prefix: str) -> list[type]:
    aliases = (item for algorithm in _ALGORITHMS.values() for item in algorithm.policy_aliases.items())
    return [policy for name, policy in aliases if name.startswith(prefix)]


def _why_space_not_covered(space: spaces.Space, role: str) -> str | None:
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return f"{type(space).__name__} {role}"
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return f"multi-dimensional MultiDiscrete {role}"
    return None


def _why_observations_not_covered(space: spaces.Space, normalize_images: bool) -> str | None:
    is_dict = isinstance(space, spaces.Dict)
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        # In a dict, with normalize_images off, SB3 takes any three-dimensional Box for an image.
        if is_image_space(part, normalized_image=is_dict and not normalize_images):
            return "image observations"
        if reason := _why_space_not_covered(part, "observations"):
            return reason
    return None


def why_policy_not_covered(
    policy: type,
    policy_kwargs: dict[str, Any],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    device: torch.device | str = "cpu",
) -> str | None:
    """Why the engine cannot run this policy forwards, for rollouts and `predict`; or None if it can."""
    if (device_type := get_device(device).type) != "cpu":
        return f"the {device_type} device"
    if reason := _why_observations_not_covered(
        observation_space, policy_kwargs.get("normalize_images", True)
    ):
        return reason
    if reason := _why_space_not_covered(action_space, "actions"):
        return reason
    is_dict = isinstance(observation_space, spaces.Dict)
    if policy not in _stock_policies("MultiInput" if is_dict else "Mlp"):
        return f"the policy {_name(policy)}" + (" on dict observations" if is_dict else "")
    stock_extractor = CombinedExtractor if is_dict else FlattenExtractor
    if (extractor := policy_kwargs.get("features_extractor_class", stock_extractor)) is not stock_extractor:
        return f"the features extractor {_name(extractor)}"
    if (activation := policy_kwargs.get("activation_fn", torch.nn.Tanh)) not in ACTIVATIONS:
        return f"the activation {_name(activation)}"
    if lstm_kwargs := policy_kwargs.get("lstm_kwargs"):
        return f"lstm_kwargs ({', '.join(lstm_kwargs)})"
    return None


def _why_optimizer_not_covered(policy_kwargs: dict[str, Any]) -> str | None:
    optimizer = policy_kwargs.get("optimizer_class", torch.optim.Adam)
    if optimizer not in _OPTIMIZER_OPTIONS:
        return f"the optimizer {_name(optimizer)}"
    for option, value in (policy_kwargs.get("optimizer_kwargs") or {}).items():
        if (value and option not in _OPTIMIZER_OPTIONS[optimizer]) or (option == "eps" and not value):
            return f"the optimizer option {option}={value}"
    return None


def why_not_covered(
    algo: str, params: dict[str, Any], observation_space: spaces.Space, action_space: spaces.Space
) -> str | None:
    """Why the engine cannot train `algo` with these constructor arguments; or None if it can."""
    if algo not in _ALGORITHMS:
        return f"the algorithm {algo}"
    policies, policy_kwargs = _ALGORITHMS[algo].policy_aliases, params.get("policy_kwargs") or {}
    policy = policies.get(params["policy"], params["policy"])
    device = params.get("device", "auto")
    if reason := why_policy_not_covered(policy, policy_kwargs, observation_space, action_space, device):
        return reason
    if policy not in policies.values():
        return f"the policy {_name(policy)} with {algo}"
    for kind, stock_buffers in _BUFFERS.items():
        if (buffer := params.get(f"{kind}_buffer_class")) not in stock_buffers:
            return f"the {kind} buffer {_name(buffer)}"
    if params.get("rms_prop_eps") == 0:
        return "rms_prop_eps=0"
    return _why_optimizer_not_covered(policy_kwargs)


def require_covered(algo: str, model: BaseAlgorithm) -> None:
    """Raise ValueError if the engine cannot train this model, which need not be set up yet."""
    params = vars(model) | {"policy": model.policy_class}
    if reason := why_not_covered(algo, params, model.observation_space, model.action_space):
        raise ValueError(f"the compiled engine does not cover {reason}")
