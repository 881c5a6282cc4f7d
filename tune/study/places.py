"""Find values in a tree of a study's sections, by their place."""

from collections.abc import Iterator
from typing import Any

from tune.core.errors import KeyPath, dotted
from tune.study.distributions import Choice, Range, distributions_in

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


def leaves(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from (
            leaves(item, f"{prefix}{key}.") if isinstance(item, dict | list) else [(f"{prefix}{key}", item)]
        )
