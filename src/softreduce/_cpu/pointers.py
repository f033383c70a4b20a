"""Typed pointers for kernels, and the vector loads and stores through them.

A pointer has `p + n`, `p[i]` and `p[i] = x`, in elements. Loads and stores convert between the memory's format and
the vector's, half precision included. An absent pointer stands for an argument of None: loads from it give the fill
value, and stores to it do nothing.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from . import halves
from .builtin import Definition, builtin, call_llvm, extend, suffix
from .vectors import I32, VectorType, convert, first_lanes, repeat

Pointer: TypeAlias = Any  # A value of a `PointerType`

I64 = ir.IntType(64)
_STORED = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "bool": ir.IntType(8), None: ir.IntType(8)}
_STORED |= dict.fromkeys(halves.FORMATS, ir.IntType(16))
_STORED |= {f"{sign}int{bits}": ir.IntType(bits) for sign in ("", "u") for bits in (8, 16, 32, 64)}


class PointerType(types.Type):
    def __init__(self, format: str | None) -> None:
        super().__init__(f"{format or 'absent'}*")
        self.format = format
        self.stored = _STORED[format]
        self.is_float = "float" in (format or "")

    def at(self, builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
        element = builder.gep(builder.bitcast(address, self.stored.as_pointer()), [offset])
        return builder.bitcast(element, cgutils.voidptr_t)

    def read(self, builder: ir.IRBuilder, address: ir.Value, lanes: int, mask: ir.Value = None) -> ir.Value:
        """Loads `lanes` elements as they are stored; those outside the mask are 0."""
        vector = ir.VectorType(self.stored, lanes)
        address = builder.bitcast(address, vector.as_pointer())
        if mask is None:
            return builder.load(address, align=1)
        return call_llvm(builder, f"llvm.masked.load.{suffix(vector)}.p0", vector, address, I32(1), mask, vector(None))

    def write(self, builder: ir.IRBuilder, address: ir.Value, raw: ir.Value, mask: ir.Value = None) -> None:
        address = builder.bitcast(address, raw.type.as_pointer())
        if mask is None:
            builder.store(raw, address, align=1)
        else:
            call_llvm(builder, f"llvm.masked.store.{suffix(raw.type)}.p0", ir.VoidType(), raw, address, I32(1), mask)

    def decode(self, builder: ir.IRBuilder, raw: ir.Value, wanted: ir.VectorType) -> ir.Value:
        if self.format in halves.FORMATS:
            raw = halves.widen(builder, raw, self.format)
        return convert(builder, raw, wanted, unsigned=self.format == "bool" or str(self.format).startswith("u"))

    def encode(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        if self.format not in halves.FORMATS:
            return convert(builder, value, ir.VectorType(self.stored, value.type.count))
        return halves.narrow(
            builder, convert(builder, value, ir.VectorType(ir.FloatType(), value.type.count)), self.format
        )


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: PointerType) -> None:
        super().__init__(manager, pointer, cgutils.voidptr_t)


def _get(pointer: PointerType, _: types.Integer) -> Definition:
    single = VectorType("float64" if pointer.is_float else "int64", 1).llvm

    def emit(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
        if pointer.format is None:
            return I64(0)
        raw = pointer.read(builder, pointer.at(builder, address, offset), 1)
        return builder.extract_element(pointer.decode(builder, raw, single), I32(0))

    return (types.float64 if pointer.is_float else types.int64), emit


def _set(pointer: PointerType, *_: types.Type) -> Definition:
    def emit(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value, value: ir.Value) -> None:
        if pointer.format is not None:
            pointer.write(
                builder, pointer.at(builder, address, offset), pointer.encode(builder, repeat(builder, value, 1))
            )

    return types.none, emit


extend(operator.add, lambda pointer, _: (pointer, pointer.at), (PointerType, types.Integer))
extend(operator.getitem, _get, (PointerType, types.Integer))
extend(operator.setitem, _set, (PointerType, types.Integer, types.Number))


def emit_load(
    builder: ir.IRBuilder, pointer: PointerType, vector: VectorType, address: ir.Value, count: ir.Value, fill: ir.Value
) -> ir.Value:
    fill = convert(builder, fill, vector.llvm)
    if pointer.format is None:
        return fill
    if count is None:
        return pointer.decode(builder, pointer.read(builder, address, vector.lanes), vector.llvm)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(vector.lanes))) as (whole, partial):
        with whole:
            first = emit_load(builder, pointer, vector, address, None, fill), builder.block
        with partial:
            mask = first_lanes(builder, count, vector.lanes)
            value = pointer.decode(builder, pointer.read(builder, address, vector.lanes, mask), vector.llvm)
            second = builder.select(mask, value, fill), builder.block
    result = builder.phi(vector.llvm)
    result.add_incoming(*first)
    result.add_incoming(*second)
    return result


def emit_store(
    builder: ir.IRBuilder, pointer: PointerType, address: ir.Value, value: ir.Value, count: ir.Value
) -> None:
    if pointer.format is None:
        return
    raw, lanes = pointer.encode(builder, value), value.type.count
    if count is None:
        pointer.write(builder, address, raw)
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes))) as (whole, partial):
        with whole:
            pointer.write(builder, address, raw)
        with partial:
            pointer.write(builder, address, raw, first_lanes(builder, count, lanes))


@builtin
def load(vector: VectorType, pointer: PointerType, *_: types.Type) -> Definition:
    """`load(TYPE, pointer, count=all, fill=0)` reads no more than `count` elements, and fills the other lanes."""
    return vector, lambda builder, _, address, count=None, fill=I64(0): emit_load(  # noqa: B008
        builder, pointer, vector, address, count, fill
    )


@builtin
def store(pointer: PointerType, *_: types.Type) -> Definition:
    """`store(pointer, vector, count=all)` writes no more than `count` elements."""
    return types.none, lambda builder, address, value, count=None: emit_store(builder, pointer, address, value, count)


@builtin
def load_state(state: types.BaseTuple, table: PointerType, *_: types.Type) -> Definition:
    """`load_state(TYPES, table, plane, count=all)` loads a tuple of vectors whose fields lie `plane` apart."""
    state = types.BaseTuple.from_types([each.instance_type for each in state])

    def emit(
        builder: ir.IRBuilder, _: ir.Value, address: ir.Value, plane: ir.Value, count: ir.Value = None
    ) -> ir.Value:
        places = [table.at(builder, address, builder.mul(plane, I64(k))) for k in range(len(state))]
        fields = [emit_load(builder, table, each, at, count, I64(0)) for each, at in zip(state, places, strict=True)]
        return builder.context.make_tuple(builder, state, fields)

    return state, emit


@builtin
def store_state(table: PointerType, *_: types.Type) -> Definition:
    """`store_state(table, plane, state, count=all)` is the inverse of `load_state`."""

    def emit(
        builder: ir.IRBuilder, address: ir.Value, plane: ir.Value, state: ir.Value, count: ir.Value = None
    ) -> None:
        for k, field in enumerate(cgutils.unpack_tuple(builder, state)):
            emit_store(builder, table, table.at(builder, address, builder.mul(plane, I64(k))), field, count)

    return types.none, emit


@builtin
def present(pointer: PointerType) -> Definition:
    return types.boolean, lambda builder, _: ir.IntType(1)(pointer.format is not None)


@builtin
def scratch(vector: VectorType, like: PointerType = PointerType("int8")) -> Definition:  # noqa: B008
    """`scratch(TYPE, like=present)` returns stack memory for `SCRATCH_VECTORS` vectors; absent if `like` is."""
    if like.format is None:
        return like, lambda builder, _, address: address

    def emit(builder: ir.IRBuilder, *_: ir.Value) -> ir.Value:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(vector.llvm, SCRATCH_VECTORS))
        memory.align = 64
        return builder.bitcast(memory, cgutils.voidptr_t)

    return PointerType(vector.format), emit


SCRATCH_VECTORS = 64


@builtin
def prefetch(vector: VectorType, pointer: PointerType) -> Definition:
    """`prefetch(TYPE, pointer)` asks for the cache lines of a later load. Any address is safe."""

    def emit(builder: ir.IRBuilder, _: ir.Value, address: ir.Value) -> None:
        per_line = 64 // builder.context.get_abi_sizeof(pointer.stored)
        for offset in range(0, vector.lanes if pointer.format else 0, per_line):
            line = pointer.at(builder, address, I64(offset))
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))

    return types.none, emit


@builtin
def fetch_add(*_: types.Type) -> Definition:
    """`fetch_add(pointer, n)` atomically adds to an int64, and returns its old value."""
    return types.int64, lambda builder, address, n: builder.atomic_rmw(
        "add", builder.bitcast(address, I64.as_pointer()), n, "acq_rel"
    )


@builtin
def word_at(_: types.Integer) -> Definition:
    return types.int64, lambda builder, address: builder.load(builder.inttoptr(address, I64.as_pointer()))


@builtin
def words_at(_: types.Integer) -> Definition:
    """`words_at(address)` turns an integer into a pointer to int64."""
    return PointerType("int64"), lambda builder, address: builder.inttoptr(address, cgutils.voidptr_t)


@builtin
def call_c(*_: types.Type) -> Definition:
    """`call_c(address, *arguments)` calls a C function of integers and pointers."""

    def emit(builder: ir.IRBuilder, address: ir.Value, *values: ir.Value) -> ir.Value:
        function = ir.FunctionType(I64, [each.type for each in values])
        return builder.call(builder.inttoptr(address, function.as_pointer()), values)

    return types.int64, emit
