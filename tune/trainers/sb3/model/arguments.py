"""From a config's `params` to the arguments of an algorithm's constructor."""

import copy
import inspect
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers, torch_layers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from tune.algorithms.masks import TakesMasks
from tune.algorithms.schedules import FACTORS, Schedule
from tune.core.errors import KeyPath, SpecError, nearest
from tune.core.user_code import load_reference
from tune.trainers.sb3.catalogue import ALGORITHMS, MASKABLE_PPO, MASKING, find_algorithm
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.single_env import check_argument_names
from tune.trainers.sb3.model.own_schedule import Delayed, own_schedule
from tune.trainers.sb3.param_rules import FEW_UPDATES, SCHEDULED, is_class_argument, is_import_path
from tune.trainers.sb3.sb2 import PPO2_NAMES
from tune.trainers.sb3.whole_numbers import with_whole_numbers

DEFAULT_NOISE_STD = 0.1
_SET_BY_TUNE = (
    "env",
    "seed",
    "device",
    "tensorboard_log",
    "_init_setup_model",
    "compiled_rollouts",
    "action_noise",
)
_LAYER_NORM_POLICIES = ("MlpLnLstmPolicy", "CnnLnLstmPolicy", "MultiInputLnLstmPolicy")


def _classes_in(module: Any, base: type) -> dict[str, type]:
    return {
        name: item for name, item in vars(module).items() if isinstance(item, type) and issubclass(item, base)
    }


_ACTIVATIONS = {name: getattr(torch.nn, name) for name in [*torch.nn.modules.activation.__all__, "Identity"]}
_CLASSES_BY_KEY = {
    "activation_fn": _ACTIVATIONS | {"swish": torch.nn.SiLU},
    "optimizer_class": _classes_in(torch.optim, torch.optim.Optimizer) | {"RMSpropTFLike": RMSpropTFLike},
    "features_extractor_class": _classes_in(torch_layers, torch_layers.BaseFeaturesExtractor),
    "rollout_buffer_class": _classes_in(buffers, buffers.RolloutBuffer),
    "replay_buffer_class": _classes_in(buffers, buffers.ReplayBuffer)
    | {"HerReplayBuffer": HerReplayBuffer, "her": HerReplayBuffer},
}


def algorithm_class(config: SB3Config) -> type[BaseAlgorithm]:
    algorithm = MASKABLE_PPO if config.save_as else find_algorithm(config.algo)
    reference = algorithm.masking if config.masks is True and algorithm.masking else algorithm.reference
    if config.engine == "compiled" and algorithm.compiled:
        reference = algorithm.compiled
    found = load_reference(reference, ("algo",))
    if not (isinstance(found, type) and issubclass(found, BaseAlgorithm)):
        raise SpecError(("algo",), f"{config.algo} is not a subclass of Stable-Baselines3's BaseAlgorithm.")
    return found


def constructor_defaults(algorithm: type) -> dict[str, Any]:
    return {parameter.name: parameter.default for parameter in _parameters(algorithm)}


def _parameters(built: Any) -> list[inspect.Parameter]:
    """Every argument that the class takes, following **kwargs up to its parents."""
    found: dict[str, inspect.Parameter] = {}
    for owner in getattr(built, "__mro__", ())[:-1]:
        if "__init__" not in vars(owner):
            continue
        parameters = list(inspect.signature(vars(owner)["__init__"]).parameters.values())[1:]
        found = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} | found
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return list(found.values())


def values_in_use(config: SB3Config) -> dict[str, Any]:
    """The config's params over the class's defaults."""
    algorithm = algorithm_class(config)
    return constructor_defaults(algorithm) | _typed_for(algorithm, config.params)


def constructor_arguments(config: SB3Config, action_space: spaces.Space | None = None) -> dict[str, Any]:
    """Everything but the env, the seed and the device. Raises SpecError for a name that does not exist."""
    algorithm = algorithm_class(config)
    defaults = constructor_defaults(algorithm)
    _check_names(config, defaults)
    arguments = _typed_for(algorithm, _with_classes(copy.deepcopy(config.params), ("params",)))
    arguments.update(schedules := schedules_of(config))
    for key, name in SCHEDULED.items():
        if key not in defaults or name in schedules:
            arguments.pop(key, None)
    if "noise_type" not in defaults:
        noise = _action_noise(
            arguments.pop("noise_type", None), arguments.pop("noise_std", None), action_space
        )
        arguments |= {"action_noise": noise} if noise else {}
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    if "policy" in arguments:
        arguments["policy"] = _policy(config, algorithm)
    policy = arguments.get("policy", next(iter(algorithm.policy_aliases), ""))
    if policy := algorithm.policy_aliases.get(policy, policy):
        accepted = constructor_defaults(policy)
        for name in arguments.get("policy_kwargs") or {}:
            if name not in accepted:
                problem = f"{policy.__name__} takes no such argument. {nearest(name, accepted)}"
                raise SpecError(("params", "policy_kwargs", name), problem)
        if arguments.get("policy_kwargs"):
            arguments["policy_kwargs"] = _typed_for(policy, arguments["policy_kwargs"])
    _check_extractor(arguments.get("policy_kwargs") or {})
    if "compiled_rollouts" in defaults and config.engine != "auto":
        arguments["compiled_rollouts"] = config.engine == "compiled"
    if config.masks is True and issubclass(algorithm, TakesMasks):
        arguments["masks"] = True
    elif config.masks is True and not can_mask(config):
        raise SpecError(("masks",), f"{config.algo} cannot use action masks. Algorithms that can: {MASKING}.")
    return arguments


def can_mask(config: SB3Config) -> bool:
    return issubclass(algorithm_class(config.model_copy(update={"masks": True})), TakesMasks | MaskablePPO)


def _typed_for(built: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """SB3 passes X_kwargs to X_class, so those are typed for that class."""
    typed = with_whole_numbers(arguments, _parameters(built))
    for name, value in typed.items():
        if name.endswith("_kwargs") and isinstance(value, dict):
            typed[name] = _typed_for(typed.get(name.removesuffix("kwargs") + "class"), value)
    return typed


def schedules_of(config: SB3Config) -> dict[str, Schedule]:
    """The scheduled parameters, except where the algorithm can be left to follow the schedule itself."""
    defaults = constructor_defaults(algorithm_class(config))
    values = defaults | config.params
    steps = values.get("train_freq", values.get("n_steps"))
    share = steps * config.env.n_envs / config.budget.timesteps if isinstance(steps, int) else 0
    is_short = share > 1 / FEW_UPDATES
    schedules: dict[str, Schedule] = {}
    for key, name in SCHEDULED.items():
        written = values.get(key, "constant")
        is_ours = key not in defaults or (is_short and config.algo in ALGORITHMS and written in FACTORS)
        if is_import_path(written) and (key not in defaults or config.algo in ALGORITHMS):
            schedules |= {name: own_schedule(key, written, values[name])} if values.get(name) else {}
        elif is_ours and written != "constant" and values.get(name):
            schedules[name] = Schedule(written, values[name])
    if is_short:
        return {name: Delayed(each.name, each.initial, each, share) for name, each in schedules.items()}
    return schedules


def _check_names(config: SB3Config, defaults: dict[str, Any]) -> None:
    valid = {*defaults, *(key for key, name in SCHEDULED.items() if name in defaults)} - {*_SET_BY_TUNE}
    if config.algo in ALGORITHMS:
        valid.discard("masks")
    if "action_noise" in defaults:
        valid |= {"noise_type", "noise_std"}
    for name in config.params:
        if name in valid:
            continue
        if name in ("seed", "device", "env", "masks"):
            hint = f"Write {name} at the top level of the study."
        elif name in PPO2_NAMES:
            hint = "It is a Stable-Baselines 2 name, which `algo: ppo2` accepts."
        else:
            hint = nearest(name, valid)
        raise SpecError(("params", name), f"{config.algo} takes no such parameter. {hint}")


def _check_extractor(policy_kwargs: dict[str, Any]) -> None:
    if "features_extractor_class" in policy_kwargs:
        check_argument_names(
            policy_kwargs["features_extractor_class"],
            policy_kwargs.get("features_extractor_kwargs") or {},
            ("params", "policy_kwargs", "features_extractor_kwargs"),
        )


def _policy(config: SB3Config, algorithm: type[BaseAlgorithm]) -> Any:
    name, path = config.params["policy"], ("params", "policy")
    if name in algorithm.policy_aliases:
        return name
    if "." in name or ":" in name:
        return load_reference(name, path)
    if name in _LAYER_NORM_POLICIES and config.algo == "ppo_lstm":
        return load_reference(f"tune.algorithms.layer_norm_lstm:{name}", path)
    if "Lstm" in name and not any("Lstm" in alias for alias in algorithm.policy_aliases):
        problem = f"{config.algo} has no LSTM policy. The algorithms with one are ppo_lstm, ppo2 and acktr"
        raise SpecError(path, problem + (", which take `masks: true`." if config.save_as else "."))
    raise SpecError(path, f"{config.algo} has no policy {name!r}. {nearest(name, algorithm.policy_aliases)}")


def _with_classes(values: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    for key, value in values.items():
        if isinstance(value, dict):
            _with_classes(value, (*path, key))
        elif (value is not None and key in _CLASSES_BY_KEY) or is_class_argument(key, value):
            values[key] = _named_class(str(value), _CLASSES_BY_KEY.get(key, {}), (*path, key))
    return values


def _named_class(name: str, known: dict[str, type], path: KeyPath) -> Any:
    plain = name.removeprefix("nn.").replace("_", "").lower()
    by_plain_name = {known_name.lower(): found for known_name, found in known.items()}
    if plain in by_plain_name:
        return by_plain_name[plain]
    if "." in name or ":" in name:
        return load_reference(name, path)
    raise SpecError(path, f"unknown name {name!r}. {nearest(name, known)}")


def _action_noise(
    kind: str | None, std: float | None, action_space: spaces.Space | None
) -> ActionNoise | None:
    if kind in (None, "none") or action_space is None:
        return None
    noise = NormalActionNoise if kind == "normal" else OrnsteinUhlenbeckActionNoise
    shape = action_space.shape or ()
    return noise(mean=np.zeros(shape), sigma=np.full(shape, DEFAULT_NOISE_STD if std is None else std))
