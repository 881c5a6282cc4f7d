"""How one layer of a study file is laid over another."""

from collections.abc import Callable
from typing import Any

from tune.core.trainer import trainers
from tune.study.distributions import escape_tree, is_distribution

# These sections are themselves merged over another later, so their nulls have work left to do.
OVERLAYS = ("test_env", "holdout_env", "params_by_algo", "tasks")
_ENVS = ("env", "test_env", "holdout_env")


def merge(
    base: Any, over: Any, keep_nulls: bool = False, is_whole: Callable[[Any], bool] = is_distribution
) -> Any:
    """Mappings merge key by key, lists and distributions replace whole, and null deletes."""
    if not isinstance(over, dict) or is_whole(over):
        return over
    merged = dict(base) if isinstance(base, dict) and not is_whole(base) else {}
    for key, value in over.items():
        if value is None and (key in merged or not keep_nulls):
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value, keep_nulls, is_whole)
    return merged


def merge_values(base: Any, over: Any) -> Any:
    """Merge trees in which no plain mapping stands for a distribution."""
    return merge(base, over, is_whole=lambda value: False)


def merge_env(base: Any, over: Any) -> Any:
    """Merge the plain values of two env sections."""
    return merge_values(_ready_for(base, over), over)


def _ready_for(env: Any, over: Any) -> Any:
    """An env's `normalize: true` is spelt out when some of its options are laid over it."""
    if isinstance(env, dict) and isinstance(over, dict) and isinstance(over.get("normalize"), dict):
        switch = env.get("normalize")
        return (
            env | {"normalize": {"obs": switch, "reward": switch}} if isinstance(switch, bool | str) else env
        )
    return env


def without(base: dict[str, Any], over: Any) -> dict[str, Any]:
    """The parts of `base` that merging `over` onto it would leave as they are."""
    if not isinstance(over, dict):
        return base
    nested = {key for key in over if all(_is_section(side.get(key)) for side in (base, over))}
    return {
        key: without(value, over[key]) if key in nested else value
        for key, value in base.items()
        if key in nested or key not in over
    }


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and not is_distribution(value)


def merge_documents(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        value = _spelt_out(key, value)
        if key == "tasks" and isinstance(value, dict):
            value = {
                name: {part: _spelt_out(part, item) for part, item in task.items()}
                if isinstance(task, dict)
                else task
                for name, task in value.items()
            }
        if key in ("sampler", "pruner"):
            value = {"name": value} if isinstance(value, str) else value
            # One sampler's options mean nothing to another.
            if _name(value) not in (None, _name(merged.get(key))):
                merged.pop(key, None)
        if value is None:
            merged.pop(key, None)
        else:
            below = _ready_for(merged.get(key), value) if key in _ENVS else merged.get(key)
            merged[key] = merge(below, value, keep_nulls=key in OVERLAYS)
    return merged


def as_document(values: dict[str, Any], name: str) -> dict[str, Any]:
    """A config's plain values in the order of a study file, written so that reading it gives them back."""
    trainer = trainers()[name]
    keys = ["format", *trainer.keys[::-1], *trainer.searchable, *trainer.config_type.model_fields]
    return {
        key: escape_tree(values[key], keep_nulls=key in OVERLAYS)
        if key in trainer.searchable
        else values[key]
        for key in keys
        if key in values
    }


def _spelt_out(key: str, value: Any) -> Any:
    return {"id": value} if key in _ENVS and isinstance(value, str) else value


def _name(section: Any) -> Any:
    return section.get("name") if isinstance(section, dict) else None
