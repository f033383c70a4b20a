"""Loads and stores of vectors that hold several short rows: side by side, or transposed with one row in each lane."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .builtin import Definition, builtin, function_of
from .pointers import I64, PointerType, emit_load, emit_store
from .vectors import VectorType, first_lanes, rows_in, shuffle


def _join(builder: ir.IRBuilder, parts: Sequence[ir.Value]) -> ir.Value:
    """Concatenates a power of two of vectors."""
    while len(parts) > 1:
        parts = [shuffle(builder, a, range(2 * a.type.count), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _clamped(builder: ir.IRBuilder, k: int, count: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", I64(k), count), I64(k), builder.sub(count, I64(1))) if k else I64(0)


def _row_addresses(
    builder: ir.IRBuilder, rows: int, pointer: PointerType, index: PointerType, values: Sequence[ir.Value]
) -> list[ir.Value]:
    """Returns the addresses of the indexed rows. Those beyond the count repeat the last, so all are safe."""
    address, stride, ids, count = values
    addresses = []
    for k in range(rows):
        position = _clamped(builder, k, count)
        row = builder.load(builder.bitcast(index.at(builder, ids, position), index.stored.as_pointer()), align=1)
        addresses.append(pointer.at(builder, address, builder.mul(builder.sext(row, I64), stride)))
    return addresses


@builtin
def load_rows(
    vector: VectorType, row: VectorType, pointer: PointerType, _: types.Type, index: PointerType, __: types.Type
) -> Definition:
    """`load_rows(TYPE, ROW, pointer, stride, index, count)` puts `count` indexed rows, at least one, side by side."""
    rows = rows_in(vector.lanes, row.lanes)

    def emit(builder: ir.IRBuilder, _: ir.Value, __: ir.Value, *values: ir.Value) -> ir.Value:
        if pointer.format is None or index.format is None:
            return vector.llvm(None)
        addresses = _row_addresses(builder, rows, pointer, index, values)
        raw = _join(builder, [pointer.read(builder, address, row.lanes) for address in addresses])
        return pointer.decode(
            builder, shuffle(builder, raw, [k % raw.type.count for k in range(vector.lanes)]), vector.llvm
        )

    return vector, emit


@builtin
def store_rows(
    vector: VectorType, row: VectorType, pointer: PointerType, _: types.Type, index: PointerType, __: types.Type
) -> Definition:
    """`store_rows(vector, ROW, pointer, stride, index, count)` is the inverse of `load_rows`."""

    def emit(builder: ir.IRBuilder, value: ir.Value, _: ir.Value, *values: ir.Value) -> None:
        if pointer.format is None or index.format is None:
            return
        raw = pointer.encode(builder, value)
        addresses = _row_addresses(builder, rows_in(vector.lanes, row.lanes), pointer, index, values)
        # Backwards, so that the last row overwrites its stand-ins.
        for k, address in reversed(list(enumerate(addresses))):
            pointer.write(builder, address, shuffle(builder, raw, range(k * row.lanes, (k + 1) * row.lanes)))

    return types.none, emit


@builtin
def load_repeated(vector: VectorType, row: VectorType, pointer: PointerType, _: types.Type) -> Definition:
    """`load_repeated(TYPE, ROW, pointer, fill)` fills a vector with copies of one row."""
    return vector, lambda builder, _, __, address, fill: _repeated(builder, pointer, vector, address, row, fill)


def _repeated(
    builder: ir.IRBuilder, pointer: PointerType, vector: VectorType, address: ir.Value, row: VectorType, fill: ir.Value
) -> ir.Value:
    single = emit_load(builder, pointer, VectorType(vector.format, row.lanes), address, None, fill)
    return shuffle(builder, single, [k % row.lanes for k in range(vector.lanes)])


@builtin
def load_repeated_state(state: types.BaseTuple, row: VectorType, table: PointerType, _: types.Type) -> Definition:
    """`load_repeated_state(TYPES, ROW, table, plane)` is `load_repeated` for each field of a state."""
    state = types.BaseTuple.from_types([each.instance_type for each in state])

    def emit(builder: ir.IRBuilder, _: ir.Value, __: ir.Value, address: ir.Value, plane: ir.Value) -> ir.Value:
        places = [table.at(builder, address, builder.mul(plane, I64(k))) for k in range(len(state))]
        fields = [_repeated(builder, table, each, at, row, I64(0)) for each, at in zip(state, places, strict=True)]
        return builder.context.make_tuple(builder, state, fields)

    return state, emit


@builtin
def load_stretched(vector: VectorType, row: VectorType, pointer: PointerType, *_: types.Type) -> Definition:
    """`load_stretched(TYPE, ROW, pointer, count, fill)` gives each of `count` rows in a vector one loaded element."""
    rows = rows_in(vector.lanes, row.lanes)

    def emit(builder: ir.IRBuilder, _: ir.Value, __: ir.Value, *values: ir.Value) -> ir.Value:
        elements = emit_load(builder, pointer, VectorType(vector.format, rows), *values)
        return shuffle(builder, elements, [k // row.lanes % rows for k in range(vector.lanes)])

    return vector, emit


@builtin
def first_row(vector: VectorType, row: VectorType) -> Definition:
    return VectorType(vector.format, row.lanes), lambda builder, value, _: shuffle(builder, value, range(row.lanes))


@builtin
def fold_rows(merge: types.Type, vector: VectorType, row: VectorType) -> Definition:
    """`fold_rows(merge, vector, ROW)` merges the lanes within each row, whose width is a power of two, into one."""

    def emit(builder: ir.IRBuilder, _: ir.Value, value: ir.Value, __: ir.Value) -> ir.Value:
        half = row.lanes // 2
        while half:
            lows = [k for k in range(value.type.count) if not k & half]
            merge_values = function_of(builder, merge, *[VectorType(vector.format, len(lows))] * 2)
            value = merge_values(builder, [shuffle(builder, value, [k + side for k in lows]) for side in (0, half)])
            half //= 2
        return value

    return VectorType(vector.format, vector.lanes // row.lanes), emit


@builtin
def stretch(vector: VectorType, row: VectorType) -> Definition:
    """`stretch(vector, ROW)` repeats each lane over a row."""
    result = VectorType(vector.format, vector.lanes * row.lanes)
    return result, lambda builder, value, _: shuffle(builder, value, [k // row.lanes for k in range(result.lanes)])


@builtin
def first_column(vector: VectorType, row: VectorType) -> Definition:
    """`first_column(vector, ROW)` is the inverse of `stretch`."""
    result = VectorType(vector.format, vector.lanes // row.lanes)
    return result, lambda builder, value, _: shuffle(builder, value, range(0, vector.lanes, row.lanes))


def _stacked(builder: ir.IRBuilder, pointer: PointerType, blocks: int, *values: ir.Value) -> list[ir.Value]:
    address, stride, count = values
    return [pointer.at(builder, address, builder.mul(_clamped(builder, k, count), stride)) for k in range(blocks)]


@builtin
def load_stack(vector: VectorType, block: VectorType, pointer: PointerType, *_: types.Type) -> Definition:
    """`load_stack(TYPE, BLOCK, pointer, stride, lines, count, fill)` loads up to `count` elements of each line."""

    def emit(builder: ir.IRBuilder, _: ir.Value, __: ir.Value, *values: ir.Value) -> ir.Value:
        addresses = _stacked(builder, pointer, vector.lanes // block.lanes, *values[:3])
        return _join(builder, [emit_load(builder, pointer, block, each, *values[3:]) for each in addresses])

    return vector, emit


@builtin
def store_stack(vector: VectorType, block: VectorType, pointer: PointerType, *_: types.Type) -> Definition:
    """`store_stack(vector, BLOCK, pointer, stride, lines, count)` is the inverse of `load_stack`."""

    def emit(builder: ir.IRBuilder, value: ir.Value, _: ir.Value, *values: ir.Value) -> None:
        addresses = _stacked(builder, pointer, vector.lanes // block.lanes, *values[:3])
        for k, address in reversed(list(enumerate(addresses))):
            part = shuffle(builder, value, range(k * block.lanes, (k + 1) * block.lanes))
            emit_store(builder, pointer, address, part, values[3])

    return types.none, emit


def _transpose(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """Transposes each 4 x 4 block of four vectors, with shuffles that stay inside the blocks."""
    lanes = vectors[0].type.count

    def mix(a: ir.Value, b: ir.Value, pattern: Sequence[int]) -> ir.Value:
        return shuffle(builder, a, [block + k % 4 + k // 4 * lanes for block in range(0, lanes, 4) for k in pattern], b)

    lows, highs = ([mix(vectors[k], vectors[k + 1], each) for k in (0, 2)] for each in ((0, 4, 1, 5), (2, 6, 3, 7)))
    return [mix(a, b, pattern) for a, b in (lows, highs) for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


@builtin
def load_columns(vector: VectorType, pointer: PointerType, *_: types.Type) -> Definition:
    """`load_columns(TYPE, pointer, stride, count=4)` returns four columns, each with one row in every lane."""
    result = types.UniTuple(vector, 4)

    def emit(
        builder: ir.IRBuilder, _: ir.Value, address: ir.Value, stride: ir.Value, count: ir.Value = None
    ) -> ir.Value:
        mask = count and first_lanes(builder, count, 4)
        places = [pointer.at(builder, address, builder.mul(stride, I64(k))) for k in range(vector.lanes)]
        rows = [pointer.read(builder, place, 4, mask) for place in places]
        blocks = [pointer.decode(builder, _join(builder, rows[k::4]), vector.llvm) for k in range(4)]
        return builder.context.make_tuple(builder, result, _transpose(builder, blocks))

    return result, emit


@builtin
def store_columns(pointer: PointerType, *_: types.Type) -> Definition:
    """`store_columns(pointer, stride, columns, count=4)` is the inverse of `load_columns`."""

    def emit(
        builder: ir.IRBuilder, address: ir.Value, stride: ir.Value, columns: ir.Value, count: ir.Value = None
    ) -> None:
        mask = count and first_lanes(builder, count, 4)
        blocks = [pointer.encode(builder, each) for each in _transpose(builder, cgutils.unpack_tuple(builder, columns))]
        for k in range(blocks[0].type.count):
            row = shuffle(builder, blocks[k % 4], range(k - k % 4, k - k % 4 + 4))
            pointer.write(builder, pointer.at(builder, address, builder.mul(stride, I64(k))), row, mask)

    return types.none, emit
