"""Which of the winner's env values a baseline must not inherit, and what a baseline was, in words."""

import json
from collections.abc import Iterator
from typing import Any

from tune.core.errors import KeyPath, dotted
from tune.study.distributions import Choice, Range, distributions_in
from tune.study.schema import Baseline

_ABSENT = object()


def searched_values(tree: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """The place in a config, and the name, of each smallest value that holds a distribution and can be left out."""
    if isinstance(tree, Range | Choice):
        yield path, tree.name
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield from searched_values(item, (*path, key))
    elif isinstance(tree, list) and path[-1] in ("wrappers", "vec_wrappers", "callbacks"):
        for index, item in enumerate(tree):
            yield from searched_values(item, (*path, index)) if isinstance(item, dict) else ()
    elif any(distributions_in(tree)):
        yield path, dotted(path)


def holds(tree: Any, path: KeyPath) -> bool:
    return value_in(tree, path) is not _ABSENT


def value_in(tree: Any, path: KeyPath) -> Any:
    try:
        return value_in(tree[path[0]], path[1:]) if path else tree
    except (LookupError, TypeError):
        return _ABSENT


def describe_baseline(baseline: Baseline, document: dict[str, Any], searched: dict[KeyPath, str]) -> str:
    """`document` is the config that it was trained with."""
    given = ", ".join(f"{name} {_shown(value)}" for name, value in (baseline.params or {}).items())
    parts = [f"{document['algo']} with {given or 'the default parameters'}"]
    for path, name in searched.items():
        value = value_in(document, path)
        parts.append(f"{name} at its default" if value is _ABSENT else f"{name} {_shown(value)}")
    parts += [f"env.{key} {_shown(value)}" for key, value in baseline.env.items()]
    return ", ".join(parts)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
