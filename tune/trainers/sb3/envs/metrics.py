"""Measure an episode by the study's metrics. One that has no value for it gives NaN."""

import contextlib
import functools
import inspect
import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from tune.core.errors import KeyPath, SpecError, nearest
from tune.core.objective import Metric
from tune.trainers.sb3.envs.layers import all_layers, public_names
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv

_ABSENT = object()


@dataclass
class _Series:
    """The values of one key of the info. A flag that is ever raised counts, and else the last value does."""

    may_be_flag: bool
    last: Any = None
    raised: bool = False

    def add(self, value: Any) -> None:
        self.last = value
        if self.may_be_flag:
            number = _as_flag(value)
            self.may_be_flag, self.raised = number is not None, self.raised or bool(number)

    @property
    def value(self) -> Any:
        return self.raised if self.may_be_flag else self.last


def _as_flag(value: Any) -> bool | None:
    with contextlib.suppress(TypeError, ValueError):
        if (number := np.asarray(value, float).item()) in (0, 1):
            return bool(number)
    return None


def is_success(name: str) -> bool:
    return "success" in name.lower()


class Tally:
    """Show it every info of one episode."""

    def __init__(self, metrics: dict[KeyPath, Metric]) -> None:
        self._metrics = metrics
        self._keys = {metric.info for metric in metrics.values() if metric.info}
        self._series: dict[str, _Series] = {}
        self._info: dict[str, Any] = {}

    def see(self, info: dict[str, Any]) -> None:
        for key in self._keys:
            if (value := _found(info, key)) is not _ABSENT:
                if key not in self._series:  # One that starts out true, such as `alive`, is read at the end.
                    self._series[key] = _Series(is_success(key) or not _as_flag(value))
                self._series[key].add(value)
        self._info = info

    @property
    def absent(self) -> frozenset[str]:
        return frozenset(self._keys - self._series.keys())

    def values(self, env: gym.Env, reward: float, capped: bool) -> dict[str, float]:
        """Call it at the episode's end, before the reset."""
        values = {}
        for path, metric in self._metrics.items():
            if metric.info:
                value = self._from_info(env, metric.info, capped, path)
            else:
                value = _from_method(env, metric.method, path) if metric.method else reward
            try:
                values[metric.name] = math.nan if value is None else float(np.asarray(value).item())
            except (TypeError, ValueError) as error:
                raise SpecError(path, f"{metric.name} must be one number, not {repr(value)[:80]}.") from error
        return values

    def _from_info(self, env: gym.Env, key: str, capped: bool, path: KeyPath) -> Any:
        if key in self._series:
            return self._series[key].value
        # A key that the env gives only now and then is no slip of the pen.
        kinds: list[type] = [type(each) for each in all_layers(env)]
        if not capped and any(_mentions(kind, key) for kind in kinds):
            return None
        hint = "It was cut short: raise evaluation.max_steps." if capped else nearest(key, self._info)
        raise SpecError(path, f"no info of the episode has the key {key!r}. {hint}")


def _found(info: Any, key: str) -> Any:
    """A dot leads into a nested dict, as in `episode.r`."""
    if not isinstance(info, dict):
        return _ABSENT
    first, dot, rest = key.partition(".")
    return info[key] if key in info else _found(info.get(first), rest) if dot else _ABSENT


@functools.cache
def _mentions(kind: type, key: str) -> bool:
    for base in kind.__mro__:
        with contextlib.suppress(OSError, TypeError):
            source = "" if base.__module__.startswith("tune.") else inspect.getsource(base)
            if any(form in source for form in (f'"{key}"', f"'{key}'")):
                return True
    return False


def _from_method(env: gym.Env, name: str, path: KeyPath) -> Any:
    if isinstance(core := env.unwrapped, VectorAsOneEnv) and core.vector.resets_at_once:
        problem = f"this vector env has reset before {name} can be read."
        raise SpecError(path, f"{problem} Put the value into the last step's info, and write {{info: KEY}}.")
    if not env.has_wrapper_attr(name):
        raise SpecError(path, f"the env has no method {name!r}. {nearest(name, public_names(env))}")
    try:
        found = env.get_wrapper_attr(name)
        return found() if callable(found) else found
    except ZeroDivisionError:
        return None
