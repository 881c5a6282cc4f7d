"""Build Optuna's samplers and pruners from a study's settings."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from optuna import pruners
from pydantic import BaseModel, TypeAdapter

from tune.config.schema import Settings
from tune.config.validation import coerced
from tune.errors import SpecError, nearest
from tune.search.methods.curve_pruner import CurvePruner

Built = TypeVar("Built")


def with_options(
    build: Callable[..., Built], defaults: dict[str, Any], section: BaseModel, key: str
) -> Built:
    parameters = inspect.signature(build).parameters
    valid = parameters.keys() - {"seed", "count"}  # one seed for every draw would give equal trials
    options = dict(section.model_extra or {})
    for name, value in options.items():
        if name not in valid:
            raise SpecError((key, name), f"unknown option. {nearest(name, valid)}")
        # Optuna checks few of its arguments before their first use, which would be in mid-search.
        plain_type = {"int": int, "bool": bool, "float": float}.get(str(parameters[name].annotation))
        if plain_type:
            options[name] = coerced(TypeAdapter(plain_type), value, (key, name))
    try:
        with warnings.catch_warnings(action="ignore"):
            return build(**defaults | options)
    except (TypeError, ValueError) as error:
        raise SpecError((key,), str(error)) from error


def make_pruner(settings: Settings) -> pruners.BasePruner:
    count = settings.evaluation.count
    choices: dict[str, tuple[type[pruners.BasePruner], dict[str, Any]]] = {
        "auto": (CurvePruner, {"count": count}),
        "median": (pruners.MedianPruner, {"n_startup_trials": 5, "n_warmup_steps": count // 3}),
        "hyperband": (pruners.HyperbandPruner, {"min_resource": 1, "max_resource": count}),
        "halving": (
            pruners.SuccessiveHalvingPruner,
            {"min_resource": max(count // 5, 1), "reduction_factor": 2},
        ),
        "none": (pruners.NopPruner, {}),
    }
    return with_options(*choices[settings.pruner.name], settings.pruner, "pruner")
