"""The untuned config that a winner is compared with, and what it was, in words."""

import json
from typing import Any

from tune.core.config import Config
from tune.core.errors import KeyPath
from tune.study.distributions import distributions_in
from tune.study.merging import merge_env
from tune.study.places import holds, searched_values, value_in
from tune.study.schema import Baseline
from tune.study.space import SearchSpace, read_config
from tune.study.tasks import TaskName
from tune.trainers.sb3.catalogue import canonical_name
from tune.trainers.sb3.config import SB3Config


def baseline_config(
    space: SearchSpace, params_by_algo: dict[str, Any], winner: SB3Config, task: TaskName
) -> Config:
    baseline = (space.settings.confirm and space.settings.confirm.baseline) or Baseline()
    algo = canonical_name(baseline.algo or winner.algo)
    params = params_by_algo.get(algo)
    searches_policy = isinstance(params, dict) and any(distributions_in(params.get("policy")))
    same_policy = algo == winner.algo and "policy" in winner.params and not searches_policy
    default_params = {"policy": winner.params["policy"]} if same_policy else {}
    document = winner.to_document()
    if algo != winner.algo:
        document.pop("save_as", None)
    document |= {
        "algo": algo,
        "params": default_params if baseline.params is None else baseline.params,
        "env": merge_env(document["env"], baseline.env),
        "engine": "sb3" if space.document.get("engine") == "sb3" else "auto",
    }
    if space.settings.budget.train_seconds and not space.tasks.by_name[task].budget.timesteps:
        document["budget"]["train_seconds"] = space.settings.budget.train_seconds  # It has its own pace.
    return read_config(document)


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
    parts = [f"{document['algo']} with {given or 'the default parameters'}"]
    for path, name in searched.items():
        parts.append(
            f"{name} {_shown(value_in(document, path)) if holds(document, path) else 'at its default'}"
        )
    parts += [f"env.{key} {_shown(value)}" for key, value in baseline.env.items()]
    return ", ".join(parts)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
