"""Build a sampler or a pruner with the options that a study file gives it."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from tune.core.errors import SpecError, nearest
from tune.core.validation import coerced

Built = TypeVar("Built")


def with_options(
    build: Callable[..., Built], defaults: dict[str, Any], section: BaseModel, key: str
) -> Built:
    parameters = inspect.signature(build).parameters
    valid = parameters.keys() - {"seed", "space"}  # One seed for every draw would give equal trials.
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
