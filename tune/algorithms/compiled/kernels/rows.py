"""Move rows between SB3's buffers and a minibatch."""

from typing import Any

from numba import types
from numba.core import cgutils

from tune.algorithms.compiled.kernels.elementwise import ONE, ZERO
from tune.algorithms.compiled.kernels.jit import Bytes, IndexMatrix, Indices, Matrix, intrinsic, kernel


@intrinsic
def _copy_row(_: Any, source: Any, from_row: Any, target: Any, to_row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        of, to = (context.make_array(target)(context, builder, arguments[n]) for n in (0, 2))
        out_of, into = (
            builder.gep(array.data, [builder.mul(row, builder.extract_value(array.strides, 0))])
            for array, row in ((of, arguments[1]), (to, arguments[3]))
        )
        cgutils.raw_memcpy(builder, into, out_of, builder.extract_value(to.shape, 1), 1)

    return types.void(source, types.int64, target, types.int64), generate


@kernel
def copy_rows(source: Bytes, batch: int, batch_size: int, target: Bytes) -> None:
    """target = source[batch * batch_size :][: len(target)]"""
    for row in range(len(target)):
        _copy_row(source, batch * batch_size + row, target, row)


@kernel
def gather(stored: Bytes, samples: Indices, rows: Bytes) -> None:
    """rows = stored[samples]"""
    for row in range(len(samples)):
        _copy_row(stored, samples[row], rows, row)


@kernel
def scatter(rows: Bytes, samples: Indices, stored: Bytes) -> None:
    """stored[samples] = rows"""
    for row in range(len(samples)):
        _copy_row(rows, row, stored, samples[row])


@kernel
def one_hot(choices: IndexMatrix, sizes: Indices, features: Matrix, first: int) -> bool:
    """Encode `choices` (rows, dims) side by side from the column `first`. Returns whether all were in range."""
    for row in range(len(choices)):
        start = first
        for dim in range(len(sizes)):
            if not 0 <= choices[row, dim] < sizes[dim]:
                return False
            columns = features[row, start : start + sizes[dim]]
            for column in range(len(columns)):
                columns[column] = ZERO
            columns[choices[row, dim]] = ONE
            start += sizes[dim]
    return True
