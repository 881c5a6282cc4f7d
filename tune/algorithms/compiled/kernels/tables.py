"""Pass many matrices to a kernel as one table of their addresses, which Python does much more quickly."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils

from tune.algorithms.compiled.kernels.jit import intrinsic
from tune.algorithms.compiled.kernels.simd import INT64

# (records, matrices in a record, 3): each matrix's address, rows and columns.
Table = Annotated[np.ndarray, types.int64[:, :, ::1]]


def table_of(records: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """The caller must keep the matrices alive for as long as it uses the table."""
    for record in records:
        for matrix in record:
            if matrix.dtype != np.float32 or matrix.ndim != 2 or not matrix.flags.c_contiguous:
                raise TypeError(
                    f"a table holds C-ordered float32 matrices, not {matrix.dtype} {matrix.shape}"
                )
    return np.array(
        [[(matrix.ctypes.data, *matrix.shape) for matrix in record] for record in records], np.int64
    )


@intrinsic
def matrix_at(_: Any, table: Any, record: Any, field: Any) -> Any:
    matrix_type = types.float32[:, ::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries = context.make_array(table)(context, builder, arguments[0])
        address, rows, columns = (
            builder.load(
                cgutils.get_item_pointer(context, builder, table, entries, [*arguments[1:], INT64(n)])
            )
            for n in range(3)
        )
        matrix = context.make_array(matrix_type)(context, builder)
        data, size = builder.inttoptr(address, matrix.data.type), INT64(4)
        strides = [builder.mul(columns, size), size]
        context.populate_array(
            matrix, data=data, shape=[rows, columns], strides=strides, itemsize=size, meminfo=None
        )
        return matrix._getvalue()

    return matrix_type(table, types.int64, types.int64), generate
