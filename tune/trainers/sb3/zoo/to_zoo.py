"""Write a resolved config as an entry that RL Zoo trains from, under the command that does so."""

import keyword
import os
import shlex
from pathlib import Path, PurePosixPath
from typing import Any

from tune.core.errors import InputError, KeyPath, SpecError
from tune.study.yaml_io import dump_yaml
from tune.trainers.sb3.config import RESCALED, Component, Env, Normalize, SB3Config, evaluation_env_of
from tune.trainers.sb3.param_rules import FEW_UPDATES, SCHEDULED
from tune.trainers.sb3.zoo.class_names import imported, names_a_class, zoo_spelling
from tune.trainers.sb3.zoo.library_defaults import library_defaults
from tune.trainers.sb3.zoo.vocabulary import (
    ATARI_WRAPPER,
    NORMALIZE_KEYS,
    PYTHON_KEYS,
    RESCALE_WRAPPER,
    ZOO_ALGORITHMS,
)

_ONLY_IN_TUNE = ("Knapsack", "ReachGoal")  # Zoo has the other shipped envs itself


def zoo_yaml(config: SB3Config, comments: list[str], file: Path | None, workdir: Path | None = None) -> str:
    """`file` is where the text will be saved, and `workdir` holds the study's own code and data."""
    if file and file.suffix not in (".yml", ".yaml"):
        raise InputError(f"RL Zoo reads YAML only from a file that ends in .yml or .yaml, not from {file}.")
    export = _Export(config)
    try:
        entry = export.entry()
        command = export.command(file or Path(f"{config.algo}.yml"), workdir)
    except SpecError as error:
        raise InputError(
            f"RL Zoo cannot express this config. {error} `--format tune` holds all of it."
        ) from error
    lead = (
        "Train it in RL Zoo with:"
        if file
        else f"Save this as {config.algo}.yml, and train it in RL Zoo with:"
    )
    return dump_yaml({export.env_id: entry}, [*comments, *export.differences(), lead, f"  {command}"])


class _Export:
    def __init__(self, config: SB3Config) -> None:
        self.config = config
        self.env_source, _, self.env_id = config.env.id.rpartition(":")
        self.code_folders: set[str] = set()

    def entry(self) -> dict[str, Any]:
        config, env = self.config, self.config.env
        self.require_expressible()
        atari = env.preset == "atari"
        frame_stack = env.frame_stack or (4 if atari else 1)
        optional = {
            "normalize": _normalize(env.normalize),
            "frame_stack": frame_stack if frame_stack > 1 else None,
            "env_kwargs": self.env_kwargs(env, "env"),
            "env_wrapper": [
                *[ATARI_WRAPPER] * atari,
                *self.components(env.wrappers, ("env", "wrappers")),
                *[RESCALE_WRAPPER] * (RESCALED in env.repairs),
            ],
            "vec_env_wrapper": self.components(env.vec_wrappers, ("env", "vec_wrappers")),
            "callback": self.components(config.callbacks, ("callbacks",)),
        }
        # For ARS, Zoo takes n_envs to mean processes that each try a candidate.
        entry = {"n_envs": 1 if config.algo == "ars" else env.n_envs, "n_timesteps": config.budget.timesteps}
        return entry | {key: value for key, value in optional.items() if value} | self.params()

    def require_expressible(self) -> None:
        config = self.config
        if config.algo not in ZOO_ALGORITHMS:
            raise SpecError(("algo",), f"Zoo has no {config.algo}.")
        if self.env_source and self.env_id.replace(".", "_").isidentifier():
            problem = f"Zoo builds only registered envs. Register {config.env.id}, and name it as module:Id."
            raise SpecError(("env", "id"), problem)
        # A wrapper rescales actions, but only below the vec_wrappers, which must see the env's own units.
        if repairs := [each for each in config.env.repairs if each != RESCALED or config.env.vec_wrappers]:
            problem = f"Zoo takes an env's spaces as they are, and here {' and '.join(repairs)}."
            raise SpecError(("env", "repairs"), problem)
        if config.env.instance_arg or config.env.one_instance:
            key = "instance_arg" if config.env.instance_arg else "one_instance"
            raise SpecError(("env", key), "Zoo builds several envs, each with the same arguments.")
        if config.masks is True:
            raise SpecError(("masks",), "Zoo has no action masks.")
        if config.stages:
            raise SpecError(("stages",), "Zoo cannot change an env during training.")
        if config.init_from:
            raise SpecError(("init_from",), "an entry cannot start from a trained agent.")

    def env_kwargs(self, env: Env, section: str) -> dict[str, Any]:
        kwargs = ({"frameskip": 1} if env.preset == "atari" else {}) | env.kwargs
        if env.max_episode_steps:
            kwargs["max_episode_steps"] = env.max_episode_steps
        if kwargs and not self.env_source and "NoVel-v" in self.env_id:
            raise SpecError((section,), f"Zoo's own {self.env_id} cannot be given {', '.join(kwargs)}.")
        return kwargs

    def components(self, components: list[Component], path: KeyPath) -> list[Any]:
        return [
            {self.import_path(reference, path): kwargs} if kwargs else self.import_path(reference, path)
            for component in components
            for reference, kwargs in component.items()
        ]

    def params(self) -> dict[str, Any]:
        algo, params = self.config.algo, dict(self.config.params)
        defaults = library_defaults(algo)
        params.pop("verbose", None)  # Zoo passes its own
        for key, name in SCHEDULED.items():
            schedule, value = params.pop(key, "constant"), params.get(name, defaults.get(name))
            if value is None:
                params.pop(name, None)  # Zoo refuses a null here
            elif schedule == "linear":
                params[name] = f"lin_{value!r}"
            elif schedule != "constant":
                raise SpecError(("params", key), f"Zoo's schedules are constant or linear, not {schedule}.")
        noise_type, noise_std = (
            params.pop("noise_type", None),
            params.pop("noise_std", defaults.get("noise_std")),
        )
        if noise_type not in (None, "none"):
            params |= {"noise_type": noise_type, "noise_std": noise_std}
        for name, value in params.items():
            if value is not None and name in PYTHON_KEYS:
                params[name] = self.python(value, ("params", name))
            elif names_a_class(name, value):
                raise SpecError(("params", name), "Zoo would pass this as text, and not as a class.")
        policy = params.pop("policy", "MlpLstmPolicy" if algo == "ppo_lstm" else "MlpPolicy")
        if "." in policy or ":" in policy:
            policy = self.import_path(policy, ("params", "policy"))
        elif "LnLstm" in policy:
            raise SpecError(("params", "policy"), f"Zoo has no layer-normalised {policy}.")
        return {"policy": policy} | params

    def python(self, value: Any, path: KeyPath) -> str:
        """Source that Zoo evaluates. Users' text goes in only through repr, so it stays text."""
        argument = str(path[-1])
        if isinstance(value, dict):
            items = {key: self.python(item, (*path, key)) for key, item in value.items()}
            return _dict_source(items)
        if names_a_class(argument, value):
            return zoo_spelling(argument, str(value)) or imported(self.import_path(str(value), path))
        return repr(value)

    def import_path(self, reference: str, path: KeyPath) -> str:
        source, _, name = reference.rpartition(":" if ":" in reference else ".")
        if not source or not name.isidentifier():
            raise SpecError(path, f"Zoo imports only module.Name, which {reference} cannot be written as.")
        return f"{self.module(source, path)}.{name}"

    def module(self, source: str, path: KeyPath) -> str:
        if not source.endswith(".py"):
            return source
        file = PurePosixPath(source)
        if "." in file.stem:
            raise SpecError(path, f"Zoo imports code as modules, and {file.name} has a dot in its name.")
        self.code_folders.add(str(file.parent))
        return file.stem

    def env_package(self) -> str:
        if self.env_source:
            return self.module(self.env_source, ("env", "id"))
        return "tune.envs" if self.env_id.partition("-v")[0] in _ONLY_IN_TUNE else ""

    def command(self, file: Path, workdir: Path | None) -> str:
        config, evaluation = self.config, self.config.evaluation
        options = {
            "algo": config.algo,
            "env": self.env_id,
            "gym-packages": self.env_package(),
            "conf-file": file.resolve() if workdir or str(file).startswith("-") else file,
            "seed": config.seed,
            "device": config.device,
            "vec-env": "subproc" if config.env.vectorize == "subprocess" else "",
            "eval-freq": max(config.budget.timesteps // evaluation.count, 1),
            "eval-episodes": evaluation.episodes,
        }
        words = ["python", "-m", "rl_zoo3.train"]
        words += [
            word for name, value in options.items() if value != "" for word in (f"--{name}", str(value))
        ]
        # Zoo gives the entry's env_kwargs to the train envs alone.
        if kwargs := self.env_kwargs(evaluation_env_of(config), "test_env"):
            words += ["--eval-env-kwargs", *(f"{name}:{value!r}" for name, value in kwargs.items())]
        command = shlex.join(words)
        if folders := sorted(self.code_folders - {"."}):
            command = f"PYTHONPATH={shlex.quote(os.pathsep.join(folders))} {command}"
        return f"cd {shlex.quote(str(workdir))} && {command}" if workdir else command

    def differences(self) -> list[str]:
        """What Zoo does in its own way, although it builds the same model."""
        config, lines = self.config, []
        test_env = evaluation_env_of(config)
        shared = ("id", "preset", "wrappers", "vec_wrappers", "frame_stack")
        ignored = [f"test_env.{key}" for key in shared if getattr(test_env, key) != getattr(config.env, key)]
        ignored += ["evaluation.metric"] * (config.evaluation.metric.name != "reward")
        ignored += ["evaluation.scenarios"] * bool(config.evaluation.scenarios)
        ignored += ["budget.stop_at_reward"] * (config.budget.stop_at_reward is not None)
        if ignored:
            lines.append(f"Zoo's evaluation has no counterpart of {', '.join(ignored)}.")
        if not config.evaluation.deterministic:
            lines.append(
                "Its agent was tested with sampled actions. Zoo's evaluation samples only on Atari and MiniGrid, "
                "so score the agent with `python -m rl_zoo3.enjoy --stochastic`."
            )
        if config.env.normalize.epsilon < Normalize().epsilon:
            lines.append(
                "Zoo's statistics start at a variance of 1, so it scales tiny values up more slowly."
            )
        values = library_defaults(config.algo) | config.params
        n_steps, timesteps = values.get("n_steps", 1), config.budget.timesteps
        if n_steps * config.env.n_envs > timesteps or values.get("learning_starts", 0) >= timesteps:
            lines.append(
                "tune cut n_steps or learning_starts to fit so short a run. Zoo needs more n_timesteps."
            )
        linear = any(config.params.get(key) == "linear" for key in SCHEDULED)
        if linear and n_steps * config.env.n_envs * FEW_UPDATES > timesteps:
            lines.append("In so short a run, tune reads a schedule before each rollout, and Zoo after it.")
        if linear and config.budget.timesteps % (n_steps * config.env.n_envs):
            lines.append(
                "The last rollout passes n_timesteps, where Zoo's lin_ schedules go below 0 and tune's stop at 0."
            )
        return lines


def _dict_source(items: dict[str, str]) -> str:
    if all(key.isascii() and key.isidentifier() and not keyword.iskeyword(key) for key in items):
        return "dict(" + ", ".join(f"{key}={source}" for key, source in items.items()) + ")"
    return "{" + ", ".join(f"{key!r}: {source}" for key, source in items.items()) + "}"


def _normalize(normalize: Normalize) -> bool | str:
    if not (normalize.obs or normalize.reward):
        return False
    changed = normalize.model_dump(exclude_defaults=True)
    items = {name: repr(changed[ours]) for name, ours in NORMALIZE_KEYS.items() if ours in changed}
    return _dict_source(items) if items else True
