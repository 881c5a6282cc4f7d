"""Checks of the API's arguments, which no command-line parser has seen."""

import numbers
import os
import re
from collections.abc import Collection, Iterable
from typing import Any

from tune.core.errors import InputError

MAX_SEED = 2**31 - 1
MAX_EPISODES = 100_000
_UNITS = {"seconds secs": 1, "minutes mins": 60, "hours hrs": 3600, "days": 86400}
_AMOUNT = r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*"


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


def hours_in(time: str) -> float:
    """It reads `90s`, `3m`, `1.5h`, `1h30m` and `2 days`."""
    text = str(time).lower()
    seconds = [
        float(amount) * size
        for amount, unit in re.findall(_AMOUNT, text)
        for names, size in _UNITS.items()
        if any(name.startswith(unit) for name in names.split())
    ]
    if not (re.fullmatch(f"(?:{_AMOUNT}){{{len(seconds)}}}", text) and sum(seconds)):
        raise InputError(
            f"--time takes a length above 0 with its unit, such as 90s, 3m or 1.5h, not {time!r}."
        )
    return sum(seconds) / 3600
