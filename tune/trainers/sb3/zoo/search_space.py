"""Fit an algorithm's shipped space around one config, so that the config can be the first trial."""

from typing import Any

from tune.core.errors import KeyPath, dotted
from tune.study.distributions import INTEGER_KINDS, Range, escape_tree, is_distribution, is_number
from tune.study.shipped import shipped_studies
from tune.study.yaml_io import read_yaml
from tune.trainers.sb3.catalogue import ALGORITHMS
from tune.trainers.sb3.zoo.library_defaults import library_defaults

ENTRY_LABEL, SHIPPED_LABEL = "zoo", "shipped"


def searching_from(algo: str, params: dict[str, Any]) -> dict[str, Any]:
    """The `params` and `enqueue` of a study whose first trial has exactly these params."""
    shipped = read_yaml(shipped_studies()[str(ALGORITHMS[algo].space)]).data["params"]
    defaults = library_defaults(algo)
    first: dict[str, Any] = {}

    def fit(space: dict[str, Any], given: dict[str, Any], path: KeyPath) -> dict[str, Any]:
        # What the shipped study fixes is left out, or the first trial would differ from the config.
        fitted: dict[str, Any] = escape_tree(given)
        for key, part in space.items():
            name = dotted((*path, key))
            if not is_distribution(part):
                if isinstance(part, dict):
                    fitted[key] = fit(part, given.get(key) or {}, (*path, key))
            elif key in given or name in defaults:
                fitted[key], first[name] = _widened(part, given.get(key, defaults.get(name)))
        return fitted

    return {"params": fit(shipped, params, ()), "enqueue": [first]}


def _widened(distribution: dict[str, Any], value: Any) -> tuple[dict[str, Any], Any]:
    """A distribution that can also draw the value, and what Optuna records when it does."""
    ((kind, argument),) = distribution.items()
    if kind != "choice":
        if wider := _wider_range(kind, argument, value):
            return wider, value
    elif isinstance(argument, dict):
        label = next((label for label, option in argument.items() if option == value), ENTRY_LABEL)
        return {kind: argument | {label: value}}, label
    elif not any(isinstance(item, list | dict) for item in [*argument, value]):
        return {kind: argument if value in argument else [*argument, value]}, value
    # No range of this kind reaches the value, as with 0 on a log scale, so the search chooses between the two.
    return {"choice": {ENTRY_LABEL: value, SHIPPED_LABEL: distribution}}, ENTRY_LABEL


def _wider_range(kind: str, bounds: list[float], value: Any) -> dict[str, Any] | None:
    if not is_number(value) or (kind in INTEGER_KINDS and not isinstance(value, int)):
        return None
    if (kind in ("log_uniform", "log_int", "pow2") and value <= 0) or (kind == "near_one" and value >= 1):
        return None
    low, high = min(bounds[0], value), max(bounds[1], value)
    # Only pow2 can miss a value between its bounds.
    return {kind if Range("", kind, low, high).holds(value) else "log_int": [low, high]}
