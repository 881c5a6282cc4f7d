"""The inner loops of matrix products: tiles of the result that stay in vector registers.

BLAS spends longer packing matrices this small than multiplying them, and numba's own vectoriser does not
keep a tile in registers. The Python loops here run at compile time, and unroll a tile.
"""

from typing import Any

from numba import types

from tune.algorithms.compiled.kernels.jit import intrinsic
from tune.algorithms.compiled.kernels.simd import INT32, LANES, WIDEST_LANES, Emitter, MatrixValue, Value


def _matrices(emit: Emitter, context: Any, signature: Any, arguments: Any, count: int) -> list[MatrixValue]:
    return [MatrixValue(emit, context, signature.args[n], arguments[n]) for n in range(count)]


def product_band(height: int, widest: int) -> Any:
    """Make `band(a, b, c, start, gate, transpose_a, rectify, row, k_start, k_stop)`.

    For `height` rows from `row`, it is `matrix.product` over some of the k. Tiles are `widest` vectors
    wide, then half that and so on; masked tiles of eight lanes take the last columns.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = Emitter(builder, WIDEST_LANES)
        a, b, c, start, gate = _matrices(emit, context, signature, arguments, 5)
        transpose_a, rectify, first_row, k_start, k_stop = arguments[5:]
        a.transpose_if(transpose_a)
        start.repeat_single_row()
        rows = [emit.add(first_row, n) for n in range(height)]

        def tile(emit: Emitter, first_column: Value, vectors: int, mask: Value = None) -> None:
            columns = [emit.add(first_column, n * emit.lanes) for n in range(vectors)]
            sums = [[emit.accumulator(emit.zero) for _ in columns] for _ in rows]
            cells = [(sums[i][j], (rows[i], columns[j])) for i in range(height) for j in range(vectors)]
            with builder.if_then(start.has_rows()):
                for total, place in cells:
                    builder.store(emit.load(start.address(*place), mask), total)
            with emit.loop(k_start, k_stop) as k:
                b_vectors = [emit.load(b.address(k, column), mask) for column in columns]
                for row, row_sums in zip(rows, sums, strict=True):
                    factor = emit.broadcast(builder.load(a.address(row, k)))
                    for total, b_vector in zip(row_sums, b_vectors, strict=True):
                        emit.accumulate(total, factor, b_vector)
            with builder.if_then(rectify):
                for total, _ in cells:
                    emit.keep_where_positive(total, builder.load(total))
            with builder.if_then(gate.has_rows()):
                for total, place in cells:
                    emit.keep_where_positive(total, emit.load(gate.address(*place), mask))
            for total, place in cells:
                emit.store(builder.load(total), c.address(*place), mask)

        # The tiles' rows all have c's length, and LLVM needs fewer registers when it knows.
        gate.row_step = c.row_step
        width = builder.select(builder.icmp_signed("<", b.columns, c.columns), b.columns, c.columns)
        done, vectors = 0, widest
        while vectors * emit.lanes > LANES:
            stop = emit.whole_steps_end(done, width, vectors * emit.lanes)
            with emit.loop(done, stop, vectors * emit.lanes) as column:
                tile(emit, column, vectors)
            done, vectors = stop, vectors // 2
        narrow = Emitter(builder)
        with emit.loop(done, width, LANES) as column:
            tile(narrow, column, 1, narrow.first_lanes(builder.sub(width, column)))

    @intrinsic
    def band(
        _: Any,
        a: Any,
        b: Any,
        c: Any,
        start: Any,
        gate: Any,
        transpose_a: Any,
        rectify: Any,
        row: Any,
        k_start: Any,
        k_stop: Any,
    ) -> Any:
        index, flag = types.int64, types.boolean
        return types.void(a, b, c, start, gate, flag, flag, index, index, index), generate

    return band


def _lane_sums(emit: Emitter, vectors: list[Value]) -> Value:
    """The sum of the lanes of each of four vectors, as one vector of four."""

    def add_neighbours(x: Value, y: Value) -> Value:
        even = [0, 2, 8, 10, 4, 6, 12, 14]
        return emit.builder.fadd(emit.shuffle(x, y, even), emit.shuffle(x, y, [lane + 1 for lane in even]))

    halves = add_neighbours(add_neighbours(*vectors[:2]), add_neighbours(*vectors[2:]))
    return emit.builder.fadd(
        emit.shuffle(halves, halves, range(4)), emit.shuffle(halves, halves, range(4, 8))
    )


def dot_band(height: int, width: int, stacked: bool = False) -> Any:
    """Make `band(a, b, c, row)`. For `height` rows i from `row`: c[i, j] += a[i, :] . b[j, :].

    Tiles are `width` columns wide (a multiple of four), then one. All of them add in the same order.
    If `stacked`, each vector of sixteen lanes serves two rows.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = Emitter(builder)
        a, b, c = _matrices(emit, context, signature, arguments, 3)
        rows = [emit.add(arguments[3], n) for n in range(height)]
        k_whole = emit.whole_steps_end(0, a.columns, LANES)
        depth = 2 if stacked else 1
        wide, groups = Emitter(builder, depth * LANES), [rows[n : n + depth] for n in range(0, height, depth)]

        def stack(vectors: list[Value]) -> Value:
            return emit.shuffle(vectors[0], vectors[-1], range(wide.lanes))

        def tile(first_column: Value, count: int) -> None:
            columns = [emit.add(first_column, n) for n in range(count)]
            sums = [[wide.accumulator(wide.zero) for _ in columns] for _ in groups]

            def add_products(k: Value, mask: Value = None) -> None:
                a_vectors = [stack([emit.load(a.address(row, k), mask) for row in group]) for group in groups]
                for j, column in enumerate(columns):
                    b_vector = stack([emit.load(b.address(column, k), mask)])
                    for group_sums, a_vector in zip(sums, a_vectors, strict=True):
                        wide.accumulate(group_sums[j], a_vector, b_vector)

            with emit.loop(0, k_whole, LANES) as k:
                add_products(k)
            with builder.if_then(builder.icmp_signed("<", k_whole, a.columns)):
                add_products(k_whole, emit.first_lanes(builder.sub(a.columns, k_whole)))
            for index, row in enumerate(rows):
                group, place = divmod(index, depth)
                own_lanes = range(place * LANES, (place + 1) * LANES)
                totals = [emit.shuffle(total, total, own_lanes) for total in map(builder.load, sums[group])]
                for j in range(0, count, 4):
                    address = c.address(row, columns[j])
                    if count == 1:
                        dot = builder.extract_element(_lane_sums(emit, totals * 4), INT32(0))
                        builder.store(builder.fadd(builder.load(address), dot), address)
                    else:
                        dots = _lane_sums(emit, totals[j : j + 4])
                        emit.store(builder.fadd(emit.load(address, lanes=4), dots), address)

        whole = emit.whole_steps_end(0, c.columns, width)
        with emit.loop(0, whole, width) as column:
            tile(column, width)
        with emit.loop(whole, c.columns) as column:
            tile(column, 1)

    @intrinsic
    def band(_: Any, a: Any, b: Any, c: Any, row: Any) -> Any:
        return types.void(a, b, c, types.int64), generate

    return band


@intrinsic
def transpose_tile(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Write the transpose of the 8 by 8 tile at source[row, column] to target[column, row]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = Emitter(builder)
        a, b = _matrices(emit, context, signature, arguments, 2)
        i, j = arguments[2:]
        vectors = [emit.load(a.address(emit.add(i, n), j)) for n in range(LANES)]
        # Interleaving the first four vectors with the last four, three times over, is a transposition.
        interleavings = ([0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15])
        for _ in range(3):
            vectors = [
                emit.shuffle(vectors[n], vectors[n + 4], lanes) for n in range(4) for lanes in interleavings
            ]
        for n, vector in enumerate(vectors):
            emit.store(vector, b.address(emit.add(j, n), i))

    return types.void(source, target, types.int64, types.int64), generate
