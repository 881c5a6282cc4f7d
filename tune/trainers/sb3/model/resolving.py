"""Settle what a config leaves open, now that its envs exist: policy, device, engine and usable values."""

import os
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms import acktr, compiled
from tune.core.errors import SpecError
from tune.core.messages import Resolved
from tune.trainers.sb3.catalogue import (
    ALGORITHMS,
    ALIASES,
    ANY_ACTIONS,
    MASKABLE_ACTIONS,
    MASKING,
    find_algorithm,
)
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.space_repair import CNN_MIN_SIDE
from tune.trainers.sb3.envs.vec_envs import has_own_network
from tune.trainers.sb3.model.adjustments import adjusted, spec_of
from tune.trainers.sb3.model.arguments import algorithm_class, can_mask, constructor_arguments, values_in_use

# Below this width, copying each small batch to a GPU costs more than the GPU saves.
GPU_LAYER_WIDTH = 1024


def resolve(config: SB3Config, envs: VecEnv, env_adjustments: list[str]) -> Resolved[SB3Config]:
    _require_compatible(config, envs)
    config, mask_adjustments = _with_masks(config, envs)
    spec = spec_of(envs)
    policy, policy_adjustments = _policy(config, envs)
    config = config.model_copy(update={"params": {"policy": policy} | config.params | {"policy": policy}})
    adjustments = adjusted(config, envs, to_budget=True)[1]
    config = adjusted(config, envs, to_budget=False)[0]
    budget = config.budget
    if budget.stop_at_reward == "auto":
        if getattr(spec, "reward_threshold", None) is None:
            problem = f"{config.env.id} has no reward threshold of its own, so give a number."
            raise SpecError(("budget", "stop_at_reward"), problem)
        budget = budget.model_copy(update={"stop_at_reward": float(spec.reward_threshold)})
    config = config.model_copy(update={"budget": budget, "device": _device(config, envs)})
    obstacle = "the study asks for SB3" if config.engine == "sb3" else _why_not_compiled(config, envs)
    if obstacle and config.engine == "compiled":
        raise SpecError(("engine",), f"{obstacle}. Use auto or sb3.")
    if not obstacle and config.engine == "auto" and config.callbacks:
        obstacle = "a callback may need SB3's locals or torch's hooks; if it does not, write engine: compiled"
    config = config.model_copy(update={"engine": "sb3" if obstacle else "compiled"})
    adjustments = [*env_adjustments, *mask_adjustments, *policy_adjustments, *adjustments]
    return Resolved(config, obstacle or "the compiled engine covers this config", adjustments)


def _is_maskable(actions: spaces.Space) -> bool:
    return any(isinstance(actions, getattr(spaces, kind)) for kind in MASKABLE_ACTIONS)


def _with_masks(config: SB3Config, envs: VecEnv) -> tuple[SB3Config, list[str]]:
    if config.masks != "auto":
        return config, []
    offered = bool(config.save_as) or (_is_maskable(envs.action_space) and envs.has_attr("action_masks"))
    if offered and not can_mask(config):
        raise SpecError(
            ("algo",),
            f"{config.env.id} offers action masks, and {config.algo} cannot obey them, so it could score by "
            f"illegal actions. Algorithms that can: {MASKING}. If the env copes with any action, write "
            "`masks: false`.",
        )
    lines = ["masks auto -> true, since the env offers them"] * offered
    return config.model_copy(update={"masks": offered}), lines


def _why_not_compiled(config: SB3Config, envs: VecEnv) -> str | None:
    if not find_algorithm(config.algo).compiled:
        return f"{config.algo} has no compiled version"
    if config.device != "cpu":
        return f"the compiled engine does not cover the device {config.device}"
    arguments = constructor_arguments(config, envs.action_space) | {"device": config.device}
    if config.algo == "acktr":
        gap = acktr.why_not_covered(arguments, envs.observation_space, envs.action_space)
    else:
        kind: Any = algorithm_class(config.model_copy(update={"engine": "compiled"}))
        gap = compiled.why_not_covered(kind.algo, arguments, envs.observation_space, envs.action_space)
    return gap and f"the compiled engine does not cover {gap}"


def _has_images(space: spaces.Space) -> bool:
    return any(map(is_image_space, space.values() if isinstance(space, spaces.Dict) else [space]))


def _policy(config: SB3Config, envs: VecEnv) -> tuple[str, list[str]]:
    """And a line if it is not the one that the config names."""
    space, aliases = envs.observation_space, list(algorithm_class(config).policy_aliases)
    first = repair_of(envs).leaves[0]  # as it was before normalisation
    is_small_image = first.kind == "image" and not first.path and sorted(first.shape)[1] < CNN_MIN_SIDE
    too_small = is_small_image and not has_own_network(config)
    if "policy" in config.params:
        named = config.params["policy"]
        if too_small and named.startswith("Cnn"):
            plain = named.replace("Cnn", "Mlp", 1)
            return plain, [f"policy {named} -> {plain}, since its CNN needs {CNN_MIN_SIDE} pixels a side"]
        return named, []
    wants_cnn = _has_images(space) and not too_small
    prefix = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if wants_cnn else "Mlp"
    return next((name for name in aliases if name.startswith(prefix)), next(iter(aliases), "MlpPolicy")), []


def has_device(device: str) -> bool:
    kind, _, index = device.partition(":")
    if kind == "cuda":
        return torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()
    return kind != "mps" or torch.backends.mps.is_available()


def _device(config: SB3Config, envs: VecEnv) -> str:
    if not has_device(config.device):
        raise SpecError(
            ("device",), f"{config.device} was asked for, and torch finds no such GPU on this machine."
        )
    device = config.device
    if device == "auto":
        helps = _has_images(envs.observation_space) or _widest_layer(config) >= GPU_LAYER_WIDTH
        device = "cuda" if helps and config.engine != "compiled" and torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("TUNE_WORKER_INDEX", 0)) % torch.cuda.device_count())
    return device


def _widest_layer(config: SB3Config) -> int:
    layers: Any = (values_in_use(config).get("policy_kwargs") or {}).get("net_arch") or []
    widths = [width for part in layers.values() for width in part] if isinstance(layers, dict) else layers
    return max((width for width in widths if isinstance(width, int)), default=0)


def _require_compatible(config: SB3Config, envs: VecEnv) -> None:
    observations, actions = envs.observation_space, envs.action_space
    parts = observations.values() if isinstance(observations, spaces.Dict) else [observations]
    if any(type(part).__name__ not in ANY_ACTIONS for part in parts):
        raise SpecError(
            ("env",),
            f"Stable-Baselines3 cannot take observations of {observations}. "
            "Add gymnasium.wrappers.FlattenObservation under env.wrappers.",
        )
    has_masks = envs.has_attr("action_masks")
    asked_by = ("algo",) if config.save_as else ("masks",)
    needs_masks = config.masks is True or config.save_as
    if needs_masks and not _is_maskable(actions):
        mismatch = f"masks need {' or '.join(MASKABLE_ACTIONS)} actions, and {config.env.id} has {actions}."
        raise SpecError(asked_by, mismatch)
    if needs_masks and not has_masks:
        hint = "`masks: auto` also finds a mask in the observation or the info."
        raise SpecError(
            asked_by, f"masks need an action_masks() method, and {config.env.id} has none. {hint}"
        )

    def obstacle(name: str) -> str | None:
        algorithm = ALGORITHMS[name]
        if not any(isinstance(actions, getattr(spaces, kind)) for kind in algorithm.actions):
            return f"it needs {' or '.join(algorithm.actions)} actions, and {config.env.id} has {actions}"
        if isinstance(observations, spaces.Dict) and not algorithm.dict_observations:
            return "it cannot take Dict observations"
        return None

    if config.algo in ALGORITHMS and (problem := obstacle(config.algo)):
        able = ", ".join(name for name in ALGORITHMS if name not in ALIASES and not obstacle(name)) or "none"
        raise SpecError(("algo",), f"{config.algo} cannot work here: {problem}. Algorithms that can: {able}.")
