"""Programs: lists of kernel calls, written down once in Python and then run in one compiled call.

The Python code that describes an update therefore runs only once. It passes arrays, whose memory the program
keeps and reuses, and a number in one of three ways: as a constant, as the result of an earlier call, or as the
name of a setting that each `run` is given.
"""

import math
import struct
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, TypeVar, get_args

import numpy as np
from numba import types

from tune.algorithms.compiled.kernels import programs, rows
from tune.algorithms.compiled.kernels.entries import entry_of
from tune.algorithms.compiled.kernels.jit import signature_of

Number = Any  # a constant, a setting's name, or an array without dimensions that a call fills
Built = TypeVar("Built")
_DATA = 4  # where numba's record of an array has the address of its data
_MOST_KEPT, _MOST_MEANS, _MOST_SETTINGS = 64, 8, 32


class Slot:
    """Stands for an array that is replaced between runs, as a rollout buffer's are. `bind` it before a run."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.array: np.ndarray | None = None
        self.records: dict[types.Array, np.ndarray] = {}

    def bind(self, array: np.ndarray) -> None:
        """An array of another type or order is copied, so a kernel's writing would not reach it."""
        if array is self.array:
            return
        if array.size != math.prod(self.shape):  # the kernels check no bounds
            raise ValueError(f"expected an array of shape {self.shape}, not {array.shape}")
        self.array = np.ascontiguousarray(array, self.dtype)
        address = self.array.ctypes.data
        for record in self.records.values():
            record[_DATA] = address

    def record(self, kind: types.Array) -> np.ndarray:
        assert self.array is not None, "bind a slot before its first use"
        return self.records.setdefault(kind, _record(self.array.reshape(self.shape), kind))


def _record(array: np.ndarray, kind: types.Array) -> np.ndarray:
    """Numba's own description of an array. A vector may be given in any shape, and `Bytes` in any type."""
    if kind.dtype == types.uint8:
        view = array.reshape(len(array), math.prod(array.shape[1:]), copy=False).view(np.uint8)
    else:
        view = array.reshape(-1, copy=False) if kind.ndim == 1 else array
    if (
        view.dtype != str(kind.dtype)
        or view.ndim != kind.ndim
        or (kind.is_contig and not view.flags.c_contiguous)
    ):
        raise TypeError(
            f"a kernel takes {kind}, not {array.dtype} {array.shape} with strides {array.strides}"
        )
    return np.array([0, 0, view.size, view.itemsize, view.ctypes.data, *view.shape, *view.strides], np.int64)


@cache
def _dtype(kind: types.Type) -> np.dtype:
    return np.dtype(str(kind))


class _Settings:
    """They lie side by side, so that one call writes them all."""

    def __init__(self) -> None:
        self.places: dict[str, np.ndarray] = {}
        self._memory, self._format = bytearray(8 * _MOST_SETTINGS), ""

    def place(self, name: str, dtype: np.dtype) -> np.ndarray:
        if name not in self.places:
            self.places[name] = np.frombuffer(self._memory, dtype, 1, 8 * len(self.places)).reshape(())
            self._format += {"f": "d", "i": "q", "b": "?7x"}[dtype.kind]
        return self.places[name]

    def write(self, values: dict[str, float]) -> None:
        struct.pack_into(self._format, self._memory, 0, *map(values.__getitem__, self.places))


class Program:
    """Add all the steps before the first `run`. The kernels must have been loaded."""

    def __init__(self) -> None:
        self._steps: list[list[int]] = []
        self._kept: list[object] = []  # all that the steps point to
        self._settings = _Settings()
        self._turn = np.zeros(1, np.int64)
        self.turn: Number = self._turn.reshape(())  # in a `repeat`, how many times its body has run

    def call(self, kernel: Any, *arguments: Any) -> Any:
        """Add a call. Returns what will hold its result, or a tuple of them."""
        places = [self._place(*each) for each in zip(arguments, signature_of(kernel), strict=True)]
        returns = kernel.py_func.__annotations__["return"]
        kinds = get_args(returns)
        result = np.zeros(len(kinds), kinds[0]) if kinds else np.zeros((), returns or np.int64)
        self._kept += [arguments, places, result]
        self._steps.append([entry_of(kernel), *(place.ctypes.data for place in (result, *places))])
        return tuple(result[n, ...] for n in range(len(kinds))) if kinds else result

    def _place(self, argument: Any, kind: types.Type) -> np.ndarray:
        if isinstance(kind, types.Array):
            return argument.record(kind) if isinstance(argument, Slot) else _record(argument, kind)
        if isinstance(argument, str):
            argument = self._settings.place(argument, _dtype(kind))
        if not isinstance(argument, np.ndarray):
            return np.array(argument, _dtype(kind))
        if argument.shape or argument.dtype != _dtype(kind):
            raise TypeError(f"a kernel takes one {kind}, not {argument.dtype} {argument.shape}")
        return argument

    def unless(self, condition: Number, function: Callable[[], object]) -> None:
        """Add a call of a Python function, which an exception leaves together with the whole program."""
        self._kept.append(function)
        self.call(programs.call_unless, condition, id(function))

    def call_python(self, function: Callable[..., object], *arguments: Any, **keywords: Any) -> None:
        self.unless(False, partial(function, *arguments, **keywords))

    def require(self, condition: Number, error: Callable[[], Exception]) -> None:
        def fail() -> None:
            raise error()

        self.unless(condition, fail)

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        """Add target[:] = source, for as many numbers in any shape and type. Numpy does the converting."""
        source = source.reshape(target.shape, copy=False)
        if source.dtype != target.dtype:
            self.call_python(np.copyto, target, source, "unsafe")
        elif not (source.flags.c_contiguous and target.flags.c_contiguous):
            self.call(rows.copy_rows, source, 0, 0, target)
        elif source.ctypes.data != target.ctypes.data:
            self.call(rows.copy_rows, source[None], 0, 0, target[None])

    def gather(self, stored: np.ndarray | Slot, samples: np.ndarray, target: np.ndarray) -> None:
        """Add target[:] = stored[samples], from any type."""
        if math.prod(stored.shape[1:]) != math.prod(target.shape[1:]):
            raise ValueError(f"expected rows of shape {target.shape[1:]}, not {stored.shape[1:]}")
        as_stored = target if stored.dtype == target.dtype else np.zeros(target.shape, stored.dtype)
        self.call(rows.gather, stored, samples, as_stored)
        if as_stored is not target:
            self.copy(as_stored, target)

    @contextmanager
    def repeat(self, times: Number) -> Iterator["Program"]:
        """Add a loop, and yield its body."""
        body = Program()
        body._settings = self._settings
        yield body
        self._kept.append(body)
        self.call(programs.run, body._table, times, body._turn)

    def let_python_run(self) -> None:
        """Add a point at which signal handlers and other threads get their turn, as any Python call gives."""
        self.unless(False, lambda: None)

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.zeros((len(self._steps), max(map(len, self._steps), default=1)), np.int64)
        for row, step in zip(table, self._steps, strict=True):
            row[: len(step)] = step
        del self._steps
        return table

    def run(self, **settings: float) -> None:
        if self._settings.places:
            self._settings.write(settings)
        programs.run(self._table, 1, self._turn)


class Means:
    """The means of some numbers, such as losses, over a run of `program`. Make it before the other steps."""

    def __init__(self, program: Program) -> None:
        self._rows: dict[str, int] = {}
        self._sums_and_counts = np.zeros((_MOST_MEANS, 2))
        program.copy(np.zeros_like(self._sums_and_counts), self._sums_and_counts)

    def _of(self, name: str) -> np.ndarray:
        return self._sums_and_counts[self._rows.setdefault(name, len(self._rows))]

    def add(self, program: Program, **values: Number) -> None:
        for name, value in values.items():
            program.call(programs.tally, value, self._of(name))

    def restart(self, program: Program, name: str) -> None:
        program.copy(np.zeros(2), self._of(name))

    def read(self) -> dict[str, float]:
        named = zip(self._rows, self._sums_and_counts.tolist(), strict=False)
        return {name: total / count for name, (total, count) in named if count}


class Kept:
    """Programs and their arrays, kept for the next time. Each use has its own, so none disturbs another."""

    def __init__(self, most: int = _MOST_KEPT) -> None:
        self._built: dict[Hashable, Any] = {}
        self._most = most

    def get(self, key: Hashable, build: Callable[..., Built], *arguments: Any) -> Built:
        found = self._built.get(key)
        if found is None:
            if len(self._built) >= self._most:
                self._built.clear()
            found = self._built[key] = build(*arguments)
        return found
