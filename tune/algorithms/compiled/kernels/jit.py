"""Declare kernels, and compile them or load them from the cache.

A kernel has one signature, read from its annotations, so it compiles once for all shapes.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
import numpy as np
from numba import extending, types
from numba.core import cgutils

from tune.algorithms.compiled.kernels.cache import QuickCache, kernel_cache
from tune.algorithms.compiled.kernels.entries import CompilerWithEntries, publish, symbol_of

Vector = Annotated[np.ndarray, types.float32[::1]]
Matrix = Annotated[np.ndarray, types.float32[:, ::1]]
Vector64 = Annotated[np.ndarray, types.float64[::1]]
Matrix64 = Annotated[np.ndarray, types.float64[:, ::1]]
Indices = Annotated[np.ndarray, types.int64[::1]]
IndexMatrix = Annotated[np.ndarray, types.int64[:, ::1]]
Bytes = Annotated[np.ndarray, types.uint8[:, :]]  # rows of any type, each in one piece

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Division by zero gives infinity, as in torch. Without numba's runtime (`_nrt`) no array view is
# reference-counted. There is no fastmath: NaN must survive, and results must not depend on inlining.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_not_loaded: list[Any] = []
_linked: dict[Any, Any] = {}


def kernel(function: Function, reorder_sums: bool = False) -> Function:
    """Declare a kernel. Call `load_kernels` before using it."""
    fastmath = {"reassoc"} if reorder_sums else False
    dispatcher = numba.njit(fastmath=fastmath, pipeline_class=CompilerWithEntries, **_OPTIONS)(function)
    _not_loaded.append(dispatcher)
    return cast(Function, dispatcher)


# For a long sum, which vectorises only if it may be reordered. No other kernel may call these.
summing_kernel = partial(kernel, reorder_sums=True)


def inlined(function: Function) -> Function:
    """Declare a small function that is compiled into the kernels that call it."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that emits LLVM code. Kernels call it without its first argument."""
    return extending.intrinsic(function)


def linked(callee: Function) -> Function:
    """A large kernel without a result, for other kernels to call. Numba would compile it again into each."""
    kinds = signature_of(callee)

    @intrinsic
    def call(_: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], kinds, strict=True)
            values = [context.cast(builder, *each) for each in given]
            function_type = context.call_conv.get_function_type(types.none, kinds)
            function = cgutils.get_or_insert_function(builder.module, function_type, symbol_of(callee))
            context.call_conv.call_function(builder, function, types.none, kinds, values)

        return types.void(types.StarArgTuple.from_types(arguments)), generate

    _linked[call] = callee
    return cast(Function, call)


@cache
def signature_of(kernel: Any) -> tuple[types.Type, ...]:
    annotations = (each.annotation for each in inspect.signature(kernel.py_func).parameters.values())
    return tuple(_SCALARS.get(annotation) or get_args(annotation)[1] for annotation in annotations)


@contextmanager
def _no_blas_threads() -> Iterator[None]:
    """Numba's first use imports scipy's OpenBLAS, which would start a pool of threads that we never use."""
    if "OPENBLAS_NUM_THREADS" in os.environ:
        yield
        return
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        yield
    finally:
        del os.environ["OPENBLAS_NUM_THREADS"]


def _reached_from(dispatchers: Iterable[Any]) -> set[Any]:
    """These, and all the kernels and inlined functions that they call."""
    reached = set(dispatchers)
    for dispatcher in list(reached):
        function = dispatcher.py_func
        named = (function.__globals__.get(name) for name in function.__code__.co_names)
        called = (_linked.get(each, each) for each in named if callable(each))
        reached |= _reached_from(filter(extending.is_jitted, called))
    return reached


def load_kernels(*modules: ModuleType) -> None:
    """Make the kernels of these modules callable. With no module, all the declared ones."""
    names_of_modules = {module.__name__ for module in modules}
    needed = _reached_from(
        dispatcher
        for dispatcher in _not_loaded
        if not modules or dispatcher.py_func.__module__ in names_of_modules
    )
    wanted = [dispatcher for dispatcher in _not_loaded if dispatcher in needed]
    if not wanted:
        return
    with _no_blas_threads(), kernel_cache(list(map(symbol_of, wanted))) as usable:
        # In the order of declaration, so a kernel is ready before those that call it.
        for dispatcher in wanted:
            if usable:
                dispatcher._cache = QuickCache(dispatcher.py_func)
            try:
                dispatcher.compile(signature_of(dispatcher))
            except OSError:
                # A full disk stops only the saving of a kernel.
                if not dispatcher.signatures:
                    raise
            dispatcher.disable_compile()
            if dispatcher in _linked.values():
                publish(dispatcher)
            _not_loaded.remove(dispatcher)
