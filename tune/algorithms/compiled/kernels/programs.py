"""The loop that runs a `program.Program`, and the arithmetic on single numbers between its steps."""

from typing import Any

from numba import types
from numba.core import cgutils

from tune.algorithms.compiled.kernels.entries import ENTRY
from tune.algorithms.compiled.kernels.jit import IndexMatrix, Indices, Vector64, intrinsic, kernel

_FLOAT32_MAX = 3.4028234663852886e38


@intrinsic
def _call_entry(_: Any, steps: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table = context.make_array(steps)(context, builder, arguments[0])
        first = cgutils.get_item_pointer(context, builder, steps, table, [arguments[1], cgutils.intp_t(0)])
        row = builder.bitcast(first, ENTRY.args[1])
        exception = builder.bitcast(builder.function.args[1], ENTRY.args[0])
        code = builder.call(builder.bitcast(builder.load(row), ENTRY.as_pointer()), [exception, row])
        # Numba's codes for a normal return are 0 and, without a value, -2.
        returned = builder.or_(*(builder.icmp_signed("==", code, code.type(normal)) for normal in (0, -2)))
        with builder.if_then(builder.not_(returned), likely=False):
            builder.ret(code)

    return types.void(steps, types.int64), generate


@intrinsic
def _call_object(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        python = context.get_python_api(builder)
        result = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), [])
        with builder.if_then(cgutils.is_null(builder, result), likely=False):
            context.call_conv.return_exc(builder)
        python.decref(result)

    return types.void(types.int64), generate


@kernel
def run(steps: IndexMatrix, times: int, turn: Indices) -> None:
    """Call the entry in each row of `steps`, `times` over. turn[0] counts from zero. An exception ends it."""
    for number in range(times):
        turn[0] = number
        for step in range(len(steps)):
            _call_entry(steps, step)


@kernel
def call_unless(skip: bool, function: int) -> None:
    """Call the Python object at this address."""
    if not skip:
        _call_object(function)


@kernel
def affine(factor: float, value: float, offset: float) -> float:
    return factor * value + offset


@kernel
def is_within(value: float, limit: float) -> bool:
    """NaN counts as within, and is left to `fits_float32`."""
    return not value > limit


@kernel
def fits_float32(value: float) -> bool:
    return abs(value) <= _FLOAT32_MAX


@kernel
def times_due(turn: int, offset: int, interval: int) -> int:
    """1 if `interval` divides turn + offset, and else 0."""
    if not interval:
        raise ZeroDivisionError("the interval between two updates is zero")
    return 0 if (turn + offset) % interval else 1


@kernel
def tally(value: float, sum_and_count: Vector64) -> None:
    sum_and_count[0] += value
    sum_and_count[1] += 1
