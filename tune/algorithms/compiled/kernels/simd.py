"""Helpers that emit LLVM vector code. LLVM maps the lanes onto whatever the CPU has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, registry

_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2]
# For products, whose sums do not depend on the width. AVX-512 also has twice as many registers.
WIDEST_LANES = 16 if "+avx512f" in _FEATURES.split(",") else 8
# For dot products, whose sums do. With one width, every CPU adds them in the same order.
LANES = 8
INT32, INT64 = ir.IntType(32), ir.IntType(64)

Value = Any  # an LLVM value: a number that exists when the kernel runs


class Emitter:
    """Loops and vector arithmetic on top of llvmlite's builder. Indices may be ints or LLVM values."""

    def __init__(self, builder: ir.IRBuilder, lanes: int = LANES) -> None:
        self.builder, self.lanes = builder, lanes
        self.vector = ir.VectorType(ir.FloatType(), lanes)
        self.zero = ir.Constant(self.vector, None)

    def add(self, a: Value, b: Value) -> Value:
        return self.builder.add(_index(a), _index(b))

    def multiply(self, a: Value, b: Value) -> Value:
        return self.builder.mul(_index(a), _index(b))

    def whole_steps_end(self, start: Value, stop: Value, step: int) -> Value:
        """How far steps of `step` get from `start` without passing `stop`."""
        builder = self.builder
        return builder.sub(stop, builder.urem(builder.sub(stop, _index(start)), _index(step)))

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        with cgutils.for_range_slice(self.builder, _index(start), stop, _index(step)) as (index, _):
            yield index

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        """Pick lanes from `a` followed by `b`."""
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))

    def broadcast(self, scalar: Value) -> Value:
        undefined = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        return self.shuffle(
            self.builder.insert_element(undefined, scalar, INT32(0)), undefined, [0] * self.lanes
        )

    def first_lanes(self, count: Value) -> Value:
        """A mask of the first `count` lanes."""
        lanes = ir.Constant(ir.VectorType(INT32, self.lanes), list(range(self.lanes)))
        return self.builder.icmp_signed("<", lanes, self.broadcast(self.builder.trunc(count, INT32)))

    def load(self, address: Value, mask: Value = None, lanes: int = 0) -> Value:
        """Lanes outside the mask are not read, and come back as zero."""
        pointer = self.builder.bitcast(
            address, ir.VectorType(ir.FloatType(), lanes or self.lanes).as_pointer()
        )
        if mask is None:
            return self.builder.load(pointer, align=4)
        return self._call(
            f"llvm.masked.load.v{self.lanes}f32.p0", self.vector, pointer, INT32(4), mask, self.zero
        )

    def store(self, vector: Value, address: Value, mask: Value = None) -> None:
        pointer = self.builder.bitcast(address, vector.type.as_pointer())
        if mask is None:
            self.builder.store(vector, pointer, align=4)
        else:
            self._call(
                f"llvm.masked.store.v{self.lanes}f32.p0", ir.VoidType(), vector, pointer, INT32(4), mask
            )

    def accumulator(self, initial: Value) -> Value:
        """A variable that LLVM will keep in a register."""
        slot = cgutils.alloca_once(self.builder, self.vector)
        self.builder.store(initial, slot)
        return slot

    def accumulate(self, slot: Value, a: Value, b: Value) -> None:
        """slot += a * b"""
        total = self._call(f"llvm.fmuladd.v{self.lanes}f32", self.vector, a, b, self.builder.load(slot))
        self.builder.store(total, slot)

    def keep_where_positive(self, slot: Value, gate: Value) -> None:
        """Zero the lanes of `slot` where gate <= 0. A gate that is NaN keeps its lane."""
        closed = self.builder.fcmp_ordered("<=", gate, self.zero)
        self.builder.store(self.builder.select(closed, self.zero, self.builder.load(slot)), slot)

    def _call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, signature, name), arguments
        )


class MatrixValue:
    """A C-ordered float32 matrix passed to a kernel."""

    def __init__(self, emit: Emitter, context: Any, array_type: Any, value: Value) -> None:
        array = context.make_array(array_type)(context, emit.builder, value)
        self.emit, self.data = emit, array.data
        self.rows, self.columns = cgutils.unpack_tuple(emit.builder, array.shape)
        self.row_step, self.column_step = self.columns, _index(1)

    def has_rows(self, count: int = 1) -> Value:
        return self.emit.builder.icmp_signed(">=", self.rows, _index(count))

    def repeat_single_row(self) -> None:
        self.row_step = self.emit.builder.select(self.has_rows(2), self.row_step, _index(0))

    def transpose_if(self, condition: Value) -> None:
        select, steps = self.emit.builder.select, (self.row_step, self.column_step)
        self.row_step, self.column_step = select(condition, *reversed(steps)), select(condition, *steps)

    def address(self, row: Value, column: Value) -> Value:
        emit = self.emit
        offset = emit.add(emit.multiply(row, self.row_step), emit.multiply(column, self.column_step))
        return emit.builder.gep(self.data, [offset])


def _index(value: Value) -> Value:
    return INT64(value) if isinstance(value, int) else value
