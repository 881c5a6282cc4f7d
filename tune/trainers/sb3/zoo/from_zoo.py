"""Turn an entry of RL Zoo's into a study file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune.core.errors import InputError, SpecError, nearest
from tune.study.distributions import escape_tree, is_number
from tune.study.space import SearchSpace
from tune.study.yaml_io import dump_yaml
from tune.trainers.sb3.param_rules import SCHEDULED
from tune.trainers.sb3.zoo.entries import Entry, find_entry, is_atari
from tune.trainers.sb3.zoo.python_strings import read_python
from tune.trainers.sb3.zoo.search_space import searching_from
from tune.trainers.sb3.zoo.vocabulary import (
    ATARI_WRAPPER,
    NORMALIZE_KEYS,
    PLACES,
    PYTHON_KEYS,
    ZOO_ALGORITHMS,
)

# Zoo imports these packages for their envs on every run, and a study has to name the one it needs.
_PACKAGE_BY_ID = {
    r"MiniGrid-.*": "minigrid",
    r".*Bullet(Duck)?Env-v\d+": "pybullet_envs_gymnasium",
    r"Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip).*": "panda_gym",
    r"(parking|highway|highway-fast|merge|roundabout|intersection|racetrack)-v\d+": "highway_env",
    r"donkey-.*": "gym_donkeycar",
    r"RocketLander-v\d+": "rocket_lander_gym",
}
_OBSOLETE_HER = (
    "her.yml is obsolete, and Zoo no longer trains from it. HER is now "
    "`replay_buffer_class: HerReplayBuffer` in an off-policy algorithm's file, such as tqc.yml."
)


@dataclass(frozen=True)
class Imported:
    document: dict[str, Any]
    origin: list[str]
    notes: list[str]  # where the study differs from the entry, or needs something more

    def as_yaml(self) -> str:
        return dump_yaml(self.document, [*self.origin, *self.notes])


def import_entry(path: Path, env_id: str, algo: str, search: bool = False) -> Imported:
    """`env_id` may be module:Id. With `search`, the shipped space with the entry as its first trial."""
    algo, plain_id = _zoo_algorithm(algo), env_id.rpartition(":")[2]
    entry = find_entry(path, plain_id)
    conversion = _Conversion(entry, algo, env_id)
    try:
        document = conversion.document()
    except SpecError as error:
        raise entry.fault(error) from error
    try:
        config = SearchSpace(document).fixed_config()
    except SpecError as error:
        raise entry.fault(_at_zoo_key(error)) from error
    if path.stem in ZOO_ALGORITHMS and path.stem != algo:
        conversion.notes.append(f"{path.name} is named for {path.stem}, and --algo is {algo}.")
    origin = [f"From the entry {entry.name} of RL Zoo's {path.name}."]
    if search:
        document |= searching_from(algo, config.params)
        origin.append("The entry is the first trial, and the shipped space is widened to hold it.")
    return Imported(document, origin, conversion.notes)


def _zoo_algorithm(written: str) -> str:
    algo = written.lower().replace("-", "_")
    if algo == "her":
        raise InputError(_OBSOLETE_HER)
    if algo not in ZOO_ALGORITHMS:
        raise InputError(f"RL Zoo has no algorithm {written!r}. {nearest(algo, ZOO_ALGORITHMS)}")
    return algo


def _at_zoo_key(error: SpecError) -> SpecError:
    for key, place in PLACES.items():
        if error.path[: len(place)] == place:
            return SpecError((key, *error.path[len(place) :]), error.problem)
    return SpecError(error.path[1:], error.problem)


class _Conversion:
    def __init__(self, entry: Entry, algo: str, env_id: str) -> None:
        self.values = entry.values
        self.algo = algo
        self.env_id = env_id
        self.plain_id = env_id.rpartition(":")[2]
        self.notes: list[str] = []
        if entry.name == "default":
            advice = nearest(self.plain_id, entry.others)
            hint = f" {advice}" if advice.endswith("?") else ""
            self.notes.append(
                f"{self.plain_id} has no entry of its own, so this is the untuned `default`.{hint}"
            )

    def document(self) -> dict[str, Any]:
        if "model_class" in self.values:
            raise SpecError(("model_class",), _OBSOLETE_HER)
        if "n_timesteps" not in self.values:
            raise SpecError(("n_timesteps",), "this key is required.")
        if "monitor_kwargs" in self.values:
            self.notes.append(
                "monitor_kwargs is left out: it only adds to Zoo's logs. See evaluation.record."
            )
        timesteps = self.values["n_timesteps"]
        # Zoo tests these with sampled actions, since a greedy agent often gets stuck in them.
        stochastic = is_atari(self.plain_id) or self.plain_id.startswith("MiniGrid-")
        sections = {
            "algo": self.algo,
            "env": escape_tree(self.env()),
            "params": escape_tree(self.params()),
            "callbacks": escape_tree(self.components("callback")),
            "budget": {"timesteps": int(timesteps) if is_number(timesteps) else timesteps},
            "evaluation": {"deterministic": False} if stochastic else {},
        }
        return {key: section for key, section in sections.items() if section or key == "params"}

    def env(self) -> dict[str, Any]:
        env: dict[str, Any] = {"id": self.registered_id(), "n_envs": self.values.get("n_envs", 1)}
        if self.algo == "ars" and env["n_envs"] != 1:
            self.notes.append("n_envs is 1: Zoo's further envs only try ARS's candidates in parallel.")
            env["n_envs"] = 1
        env["normalize"] = self.normalize()
        wrappers, kwargs = self.components("env_wrapper"), self.values.get("env_kwargs") or {}
        if not isinstance(kwargs, dict):
            raise SpecError(("env_kwargs",), f"must be a mapping of keys to values, not {kwargs!r}.")
        if is_atari(self.plain_id) and wrappers[:1] == [ATARI_WRAPPER]:
            env |= {"preset": "atari", "frame_stack": 1}  # left out, the preset would stack four
            wrappers = wrappers[1:]
            if self.plain_id.startswith("ALE/") and "frameskip" not in kwargs:
                self.notes.append("The preset skips 4 frames. Zoo skips 16 here, as the game skips 4 itself.")
        optional = {
            "frame_stack": self.values.get("frame_stack"),
            "max_episode_steps": kwargs.get("max_episode_steps"),
            "kwargs": {name: value for name, value in kwargs.items() if name != "max_episode_steps"},
            "wrappers": wrappers,
            "vec_wrappers": self.components("vec_env_wrapper"),
        }
        return env | {key: value for key, value in optional.items() if value not in (None, [], {})}

    def registered_id(self) -> str:
        for pattern, package in _PACKAGE_BY_ID.items():
            if ":" not in self.env_id and re.fullmatch(pattern, self.env_id):
                self.notes.append(f"The env needs the module {package}.")
                return f"{package}:{self.env_id}"
        return self.env_id

    def components(self, key: str) -> list[Any]:
        written = self.values.get(key) or []
        components = written if isinstance(written, list) else [written]
        for component in components:
            for name in component if isinstance(component, dict) else [component]:
                if str(name).startswith("rl_zoo3."):
                    self.notes.append(f"{name} needs RL Zoo installed: pip install rl_zoo3")
        return components

    def normalize(self) -> bool | dict[str, Any]:
        written = self.values.get("normalize")
        options = read_python(written, "normalize") if isinstance(written, str) else written
        if options is None or isinstance(options, int):
            return bool(options)
        if not isinstance(options, dict):
            raise SpecError(
                ("normalize",), f"must be true, false or VecNormalize's arguments, not {written!r}."
            )
        # Zoo replaces this gamma with the algorithm's, if the entry gives one.
        gamma = options.get("gamma") if "gamma" in self.values else 0.99
        fixed = {"gamma": gamma, "training": True}
        for name, value in options.items():
            if name in fixed and value != fixed[name]:
                raise SpecError(("normalize", name), f"a study can normalise only with {name}={fixed[name]}.")
            if name not in fixed and name not in NORMALIZE_KEYS:
                raise SpecError(("normalize", name), f"unknown key. {nearest(name, NORMALIZE_KEYS)}")
        return {ours: options[name] for name, ours in NORMALIZE_KEYS.items() if name in options} or True

    def params(self) -> dict[str, Any]:
        schedule_keys = {name: key for key, name in SCHEDULED.items()}
        params: dict[str, Any] = {}
        for name, value in self.values.items():
            if name in PLACES or name == "monitor_kwargs":
                continue
            if name in schedule_keys and isinstance(value, str):
                params |= {name: _initial_value(value, name), schedule_keys[name]: "linear"}
            elif name in PYTHON_KEYS and isinstance(value, str):
                params[name] = read_python(value, name)
            elif name == "noise_type" and isinstance(value, str):
                # Zoo looks for these words anywhere in the value.
                params[name] = next(
                    (kind for kind in ("normal", "ornstein-uhlenbeck") if kind in value), value
                )
            else:
                params[name] = value
        if self.algo == "ppo_lstm" and params.get("policy") == "MlpPolicy":  # in Zoo's own `default` entry
            self.notes.append("The policy is MlpLstmPolicy, since RecurrentPPO has no MlpPolicy.")
            params["policy"] = "MlpLstmPolicy"
        return params


def _initial_value(schedule: str, key: str) -> float:
    match = re.fullmatch(r"lin(?:ear)?_((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", schedule)
    if not match:
        raise SpecError((key,), f"must be a number or a linear schedule such as lin_0.001, not {schedule!r}.")
    return float(match[1])
