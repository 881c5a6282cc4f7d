"""Write the call that builds a run's model."""

from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.noise import ActionNoise

from tune.algorithms.masks import MaskedPPO
from tune.algorithms.recurrent import FusedRecurrentPPO
from tune.algorithms.schedules import FACTORS, Schedule
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.model.arguments import algorithm_class, constructor_arguments, constructor_defaults
from tune.trainers.sb3.model.own_schedule import Delayed
from tune.trainers.sb3.python_export.references import References
from tune.trainers.sb3.python_export.source import Call, Code, written


@dataclass(frozen=True)
class Model:
    call: Call
    fuses_lstm: bool
    has_schedules: bool
    delay: float  # Its schedules lag by this share of the run.


def model_of(config: SB3Config, actions: spaces.Space, device: str, references: References) -> Model:
    arguments = constructor_arguments(config, actions)
    schedules = [each for each in arguments.values() if isinstance(each, Schedule)]
    ours = algorithm_class(config)
    kind = _stock_class(ours, arguments, actions)
    if kind is MaskablePPO:
        arguments.pop("masks", None)
    is_acktr = config.algo == "acktr"
    name = references.names.of(kind, copying=False) if is_acktr else references.to(config.algo, kind)
    keywords = {key: _as_code(value, config.params.get(key), references) for key, value in arguments.items()}
    first = {"policy": keywords.pop("policy")} if "policy" in keywords else {}
    call = Call(name, [], first | {"env": Code("envs")} | keywords | {"seed": Code("SEED"), "device": device})
    delay = max((each.rollout_share for each in schedules if isinstance(each, Delayed)), default=0)
    return Model(call, ours is FusedRecurrentPPO and kind is RecurrentPPO, bool(schedules), delay)


def _stock_class(kind: type, arguments: dict[str, Any], actions: spaces.Space) -> type:
    """sb3-contrib's own, where it gives the same digits as ours. Otherwise ours is copied into the script."""
    if isinstance(actions, spaces.MultiBinary):
        return kind
    if kind is MaskedPPO and (policy := MaskablePPO.policy_aliases.get(arguments["policy"])):
        accepted = {*constructor_defaults(MaskablePPO), "masks"} - {"rollout_buffer_class"}
        options = arguments.get("policy_kwargs") or {}
        if arguments.keys() <= accepted and options.keys() <= constructor_defaults(policy).keys():
            return MaskablePPO
    return RecurrentPPO if kind is FusedRecurrentPPO else kind


def _as_code(value: Any, given: Any, references: References) -> Any:
    """`given` is what the config says in its place."""
    if isinstance(value, dict):
        return {key: _as_code(item, (given or {}).get(key), references) for key, item in value.items()}
    if isinstance(value, Schedule):
        return Call("schedule", [value.initial, _factor(value.name, references)])
    if isinstance(value, ActionNoise):
        mean, sigma = vars(value)["_mu"], vars(value)["_sigma"]
        noise = {
            "mean": Call("np.zeros", [mean.shape]),
            "sigma": Call("np.full", [mean.shape, sigma.flat[0]]),
        }
        return Call(references.names.of(type(value)), [], noise)
    return references.to(str(given), value) if callable(value) else value


def _factor(name: str, references: References) -> Code:
    if name == "linear":
        return Code("lambda progress: 1 - progress")
    return Code(f"FACTORS[{written(name)}]") if name in FACTORS else references.to(name)
