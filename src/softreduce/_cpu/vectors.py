"""An explicit vector type for Numba, which would otherwise call a scalar `exp` for each element.

Vectors have Python's arithmetic, comparison and bit operators, and a scalar operand is repeated in every lane.
LLVM splits a vector into as many registers as the CPU needs.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .builtin import Definition, builtin, call_llvm, extend, function_of, suffix

Vector: TypeAlias = Any  # A value of a `VectorType`
State: TypeAlias = Any  # A tuple of vectors

I32 = ir.IntType(32)
_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "bool": ir.IntType(1)}
_ELEMENTS |= {f"int{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)}


class VectorType(types.Type):
    def __init__(self, format: str, lanes: int) -> None:
        super().__init__(f"{format}x{lanes}")
        self.format, self.lanes = format, lanes
        self.llvm = ir.VectorType(_ELEMENTS[format], lanes)
        self.is_float = format.startswith("float")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def bits_of(element: ir.Type) -> int:
    return element.width if isinstance(element, ir.IntType) else int(element.intrinsic_name[1:])


def shuffle(builder: ir.IRBuilder, a: ir.Value, lanes: Iterable[int], b: ir.Value = None) -> ir.Value:
    lanes = list(lanes)
    return builder.shuffle_vector(a, a if b is None else b, ir.VectorType(I32, len(lanes))(lanes))


def repeat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    return shuffle(builder, builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0)), [0] * lanes)


def convert(builder: ir.IRBuilder, value: ir.Value, wanted: ir.VectorType, unsigned: bool = False) -> ir.Value:
    """Converts a scalar or vector to the vector type `wanted`, by value."""
    if not isinstance(value.type, ir.VectorType):
        single = convert(builder, repeat(builder, value, 1), ir.VectorType(wanted.element, 1), unsigned)
        return shuffle(builder, single, [0] * wanted.count)
    if value.type == wanted:
        return value
    source, target = value.type.element, wanted.element
    unsigned, grows = unsigned or bits_of(source) == 1, bits_of(source) < bits_of(target)
    if isinstance(source, ir.IntType) and isinstance(target, ir.IntType):
        return (builder.trunc if not grows else builder.zext if unsigned else builder.sext)(value, wanted)
    if isinstance(source, ir.IntType):
        return (builder.uitofp if unsigned else builder.sitofp)(value, wanted)
    if isinstance(target, ir.IntType):
        return builder.fptosi(value, wanted)
    return (builder.fpext if grows else builder.fptrunc)(value, wanted)


def first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    """Returns the mask of the first `count` lanes, for a count from 0 to 2**31."""
    numbers = ir.VectorType(I32, lanes)
    return builder.icmp_signed("<", numbers(list(range(lanes))), convert(builder, count, numbers))


def lanewise(emit: Callable[..., ir.Value], gives_mask: bool = False) -> Callable[..., Definition]:
    """Defines `emit(builder, is_float, *vectors)` for vectors of one type, and for scalars among them."""

    def define(*arguments: types.Type) -> Definition:
        (vector,) = {each for each in arguments if isinstance(each, VectorType)}

        def generate(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
            return emit(builder, vector.is_float, *[convert(builder, value, vector.llvm) for value in values])

        return (VectorType("bool", vector.lanes) if gives_mask else vector), generate

    return define


def _instruction(for_floats: str, for_integers: str) -> Callable[..., Definition]:
    return lanewise(lambda builder, is_float, *v: getattr(builder, for_floats if is_float else for_integers)(*v))


def _compare(builder: ir.IRBuilder, is_float: bool, symbol: str, a: ir.Value, b: ir.Value) -> ir.Value:
    floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    return (floats if is_float else builder.icmp_signed)(symbol, a, b)


def _comparison(symbol: str) -> Callable[..., Definition]:
    return lanewise(lambda builder, is_float, a, b: _compare(builder, is_float, symbol, a, b), gives_mask=True)


def _choice(symbol: str) -> Any:
    return builtin(
        lanewise(lambda builder, floats, a, b: builder.select(_compare(builder, floats, symbol, a, b), a, b))
    )


def _float_function(name: str) -> Any:
    return builtin(
        lanewise(lambda builder, _, *v: call_llvm(builder, f"llvm.{name}.{suffix(v[0].type)}", v[0].type, *v))
    )


_BINARY = {
    operator.add: _instruction("fadd", "add"),
    operator.sub: _instruction("fsub", "sub"),
    operator.mul: _instruction("fmul", "mul"),
    operator.truediv: _instruction("fdiv", ""),
    operator.floordiv: _instruction("", "sdiv"),
    operator.and_: _instruction("", "and_"),
    operator.or_: _instruction("", "or_"),
    operator.xor: _instruction("", "xor"),
    operator.lshift: _instruction("", "shl"),
    operator.rshift: _instruction("", "ashr"),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    operator.gt: _comparison(">"),
    operator.ge: _comparison(">="),
    operator.eq: _comparison("=="),
    operator.ne: _comparison("!="),
}
for _operator, _definition in _BINARY.items():
    _pairs: list[Any] = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    _pairs.append((VectorType, types.Boolean))
    extend(_operator, _definition, *_pairs)
    if _in_place := getattr(operator, "i" + _operator.__name__.rstrip("_"), None):
        extend(_in_place, _definition, *_pairs)
extend(operator.neg, _instruction("fneg", "neg"), (VectorType,))
extend(operator.invert, _instruction("", "not_"), (VectorType,))

maximum = _choice(">")  # Both give their second argument if either is NaN.
minimum = _choice("<")
fma = _float_function("fmuladd")
sqrt = _float_function("sqrt")
absolute = _float_function("fabs")
copysign = _float_function("copysign")


@builtin
def cast(wanted: VectorType, _: types.Type) -> Definition:
    """`cast(TYPE, x)` converts a vector by value, or repeats a scalar."""
    return wanted, lambda builder, _, value: convert(builder, value, wanted.llvm)


@builtin
def reinterpret(vector: VectorType) -> Definition:
    """Shows the bits of floats as integers, or the reverse."""
    other = VectorType(("int" if vector.is_float else "float") + vector.format[-2:], vector.lanes)
    return other, lambda builder, value: builder.bitcast(value, other.llvm)


@builtin
def select(_: types.Type, a: types.Type, b: types.Type) -> Definition:
    """`select(mask, a, b)` is `a` where the mask is set and `b` elsewhere. Both may be tuples of vectors."""
    if not isinstance(a, types.BaseTuple):
        vector, as_vectors = lanewise(lambda builder, _, *values: values)(a, b)
        return vector, lambda builder, mask, *values: builder.select(mask, *as_vectors(builder, *values))

    def emit(builder: ir.IRBuilder, mask: ir.Value, *states: ir.Value) -> ir.Value:
        pairs = zip(*[cgutils.unpack_tuple(builder, state) for state in states], strict=True)
        return builder.context.make_tuple(builder, a, [builder.select(mask, *pair) for pair in pairs])

    return a, emit


@builtin
def lane_numbers(wanted: VectorType) -> Definition:
    return wanted, lambda builder, _: wanted.llvm(list(range(wanted.lanes)))


@builtin
def any_lane(mask: VectorType) -> Definition:
    bits = ir.IntType(mask.lanes)
    return types.boolean, lambda builder, value: builder.icmp_unsigned("!=", builder.bitcast(value, bits), bits(0))


@builtin
def polynomial(x: VectorType, coefficients: types.UniTuple) -> Definition:
    """`polynomial(x, coefficients)`, with the highest power first."""

    def emit(builder: ir.IRBuilder, value: ir.Value, packed: ir.Value) -> ir.Value:
        result, *others = (convert(builder, each, x.llvm) for each in cgutils.unpack_tuple(builder, packed))
        for each in others:
            result = call_llvm(builder, f"llvm.fmuladd.{suffix(x.llvm)}", x.llvm, result, value, each)
        return result

    return x, emit


def rows_in(lanes: int, width: int) -> int:
    """Returns how many rows of `width` elements a vector holds: a power of two, so that they fold in halves."""
    return 1 << ((lanes // width).bit_length() - 1)


@builtin
def fold(merge: types.Type, state: types.Type, row: VectorType, *extras: types.Type) -> Definition:
    """`fold(merge, state, ROW, *extras)` merges the rows that lie side by side in a vector or tuple of vectors.

    Every row of the result holds the total. `merge(a, b, *extras)` must be commutative.
    """
    is_tuple = isinstance(state, types.BaseTuple)
    lanes = (state[0] if is_tuple else state).lanes

    def emit(builder: ir.IRBuilder, _: ir.Value, value: ir.Value, __: ir.Value, *others: ir.Value) -> ir.Value:
        context = builder.context
        merge_values = function_of(builder, merge, state, state, *extras)
        span = rows_in(lanes, row.lanes) * row.lanes
        while span > row.lanes:
            span //= 2
            halves = []
            for offset in (0, span):
                fields = cgutils.unpack_tuple(builder, value) if is_tuple else [value]
                fields = [shuffle(builder, field, [offset + k % span for k in range(lanes)]) for field in fields]
                halves.append(context.make_tuple(builder, state, fields) if is_tuple else fields[0])
            value = merge_values(builder, [*halves, *others])
        return value

    return state, emit
