"""The untuned config that a winner is compared with, and what it was, in words."""

import json
from collections.abc import Collection
from typing import Any, cast

from tune.core.config import Config
from tune.core.errors import KeyPath
from tune.study.distributions import distributions_in, escape_tree
from tune.study.merging import merge_env
from tune.study.places import holds, searched_values, value_in
from tune.study.schema import Baseline
from tune.study.space import SearchSpace, read_config
from tune.study.tasks import TaskName
from tune.trainers.sb3.catalogue import canonical_name, find_algorithm
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.zoo.library_defaults import library_defaults


def baseline_config(
    space: SearchSpace, params_by_algo: dict[str, Any], winner: SB3Config, task: TaskName
) -> Config:
    """What a user would run untuned on the study's env. What the study leaves at `auto`, it chooses anew."""
    baseline = (space.settings.confirm and space.settings.confirm.baseline) or Baseline()
    own = _algo_as_written(winner, params_by_algo)
    algo = canonical_name(baseline.algo or (own if baseline.params is None else winner.algo))
    asked = cast(SB3Config, space.config_of(space.allowed_corners[0], task))
    document = winner.to_document()
    env, masks = document["env"], document.get("masks", "auto")
    if asked.env.rescale_actions == "auto":
        env["rescale_actions"] = "auto"
    if algo not in (own, winner.algo):
        del env["n_envs"]
        document.pop("save_as", None)
        masks = space.document.get("masks", "auto")
        if masks is True and not find_algorithm(algo).masking:
            masks = "auto"  # It then runs only where illegal actions gain nothing.
    fixed = _fixed_part(params_by_algo[own], winner.params)
    document |= {
        "algo": algo,
        "params": _set_up(fixed, algo, algo == own) if baseline.params is None else baseline.params,
        "env": merge_env(env, baseline.env),
        "masks": masks,
        "engine": "sb3" if space.document.get("engine") == "sb3" else "auto",
    }
    document["evaluation"]["deterministic"] = asked.evaluation.deterministic
    if space.settings.budget.train_seconds and not space.tasks.by_name[task].budget.timesteps:
        document["budget"]["train_seconds"] = space.settings.budget.train_seconds  # It has its own pace.
    return read_config(document)


def _algo_as_written(winner: SB3Config, written: Collection[str]) -> str:
    """An alias is no longer in the config that was built from it."""
    fitting = ["ppo_mask"] * bool(winner.save_as) + [winner.algo, "ppo2", "ppo_mask"]
    return next(name for name in fitting if name in written)


def _fixed_part(tree: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Those of the values that the study fixes."""
    fixed = {}
    for name, part in tree.items() if isinstance(tree, dict) else ():
        if name in values and not any(distributions_in(part)):
            fixed[name] = values[name]
        elif isinstance(values.get(name), dict) and (inner := _fixed_part(part, values[name])):
            fixed[name] = inner
    return fixed


def _set_up(fixed: dict[str, Any], algo: str, is_own: bool) -> dict[str, Any]:
    """The kinds of policy and of replay buffer suit the problem, and are not tuning: a goal env needs HER."""
    names = ["policy"] * is_own
    if "replay_buffer_class" in fixed and (is_own or "train_freq" in library_defaults(algo)):
        names += ["replay_buffer_class", "replay_buffer_kwargs"]
    return escape_tree({name: fixed[name] for name in names if name in fixed})


def untuned_in_baseline(space: SearchSpace, task: TaskName) -> dict[KeyPath, str]:
    """The names of the searched values outside `params`, by their place, unless the task or baseline sets them."""
    baseline = space.settings.confirm and space.settings.confirm.baseline
    fixed = [space.tasks.by_name[task].model_dump(exclude_unset=True), {"env": baseline and baseline.env}]
    return {
        path: name
        for key in ("env", "test_env", "callbacks")
        for path, name in searched_values(space.trees.get(key), (key,))
        if not any(holds(values, path) for values in fixed)
    }


def describe_baseline(baseline: Baseline, document: dict[str, Any], searched: dict[KeyPath, str]) -> str:
    """`document` is the config that it was trained with."""
    given = ", ".join(f"{name} {_shown(value)}" for name, value in (baseline.params or {}).items())
    params = document.get("params", {})
    # Of the configs that come from the library's defaults, only PPO2's have a clip range.
    defaults = "PPO2's default parameters" if "clip_range" in params else "the default parameters"
    parts = [f"{document['algo']} with {given or defaults}"]
    if not given and params.get("replay_buffer_class"):
        parts.append(f"replay_buffer_class {params['replay_buffer_class']}")
    for path, name in searched.items():
        parts.append(
            f"{name} {_shown(value_in(document, path)) if holds(document, path) else 'at its default'}"
        )
    parts += [f"env.{key} {_shown(value)}" for key, value in baseline.env.items()]
    return ", ".join(parts)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
