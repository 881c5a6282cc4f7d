"""Checks of the API's arguments, which no command-line parser has seen."""

import numbers
import os
from collections.abc import Collection, Iterable
from typing import Any

from tune.core.errors import InputError

MAX_SEED = 2**31 - 1
MAX_EPISODES = 100_000


def as_list(value: Any) -> tuple[list[Any], bool]:
    """None, one value or several as a list, and whether it was several."""
    if isinstance(value, Iterable) and not isinstance(value, str | os.PathLike):
        return list(value), True
    return [] if value is None else [value], False


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        allowed = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number, {allowed}, not {value!r}.")
    return int(value)


def one_of(name: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
    return value
