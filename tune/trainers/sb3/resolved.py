"""Resolved configs: build one from plain values, and write it as a study file."""

from typing import Any

from tune.core.errors import SpecError
from tune.core.validation import validated
from tune.study.distributions import escape_tree
from tune.study.merging import OVERLAYS, merge_values
from tune.study.schema import Config, Env, Normalize
from tune.trainers.sb3 import sb2
from tune.trainers.sb3.catalogue import ALGORITHMS, canonical_name, find_algorithm
from tune.trainers.sb3.param_rules import checked_params

SEARCHABLE = ("algo", "env", "test_env", "params", "callbacks")


def build_config(values: dict[str, Any]) -> Config:
    config = validated(Config, values)
    algo = canonical_name(config.algo)
    env = config.env
    if "n_envs" not in env.model_fields_set:
        env = env.model_copy(update={"n_envs": find_algorithm(algo).n_envs})
    # A user's own class may give a familiar name another meaning.
    params = checked_params(config.params) if algo in ALGORITHMS else config.params
    algo, params = sb2.translate(algo, params, env.n_envs)
    config = config.model_copy(update={"algo": algo, "env": env, "params": params})
    holdout_env_of(config)
    if config.budget.stop_at_reward == "auto" and config.evaluation.metric.name != "reward":
        raise SpecError(("budget", "stop_at_reward"), "auto is a reward, so with a metric give a number.")
    return config


def evaluation_env_of(config: Config) -> Env:
    return _overlaid(config.env, config.test_env, "test_env")


def holdout_env_of(config: Config) -> Env:
    return _overlaid(evaluation_env_of(config), config.holdout_env, "holdout_env")


def _overlaid(base: Env, overlay: dict[str, Any], section: str) -> Env:
    env = validated(Env, merge_values(base.model_dump(), overlay), (section,))
    if env.normalize.obs != base.normalize.obs:
        raise SpecError((section, "normalize"), "test observations are always normalised as in training.")
    return env


def with_changes(config: Config, **changes: Any) -> Config:
    """A copy with sections merged over it, such as `budget={"timesteps": 100}`."""
    return build_config(merge_values(config.model_dump(), changes))


def with_timesteps(config: Config, timesteps: int) -> Config:
    budget = config.budget.model_copy(update={"timesteps": timesteps, "train_seconds": None})
    return config.model_copy(update={"budget": budget})


def to_document(config: Config) -> dict[str, Any]:
    """The config as a study file. Keys whose default shapes the run are written out."""
    values = config.model_dump(exclude_defaults=True)
    env = values["env"] | {
        "n_envs": config.env.n_envs,
        "normalize": _normalize_document(config.env.normalize),
    }
    evaluation = config.evaluation.model_dump(include={"count", "episodes", "deterministic", "score", "seed"})
    not_in_use = {"timesteps"} if config.budget.train_seconds else set()
    values |= config.model_dump(include={"format", "params", "engine", "device", "seed"}) | {
        "env": env,
        "budget": config.budget.model_dump(exclude_none=True, exclude=not_in_use),
        "evaluation": evaluation | values.get("evaluation", {}),
    }
    return as_document(values)


def as_document(values: dict[str, Any]) -> dict[str, Any]:
    """Plain values in the order of a study file, written so that reading it gives them back."""
    return {
        key: escape_tree(values[key], keep_nulls=key in OVERLAYS)
        if key in (*SEARCHABLE, *OVERLAYS)
        else values[key]
        for key in Config.model_fields
        if key in values
    }


def _normalize_document(normalize: Normalize) -> bool | dict[str, Any]:
    if normalize == Normalize(obs=normalize.obs, reward=normalize.obs):
        return normalize.obs
    return {"obs": normalize.obs, "reward": normalize.reward} | normalize.model_dump(exclude_defaults=True)
