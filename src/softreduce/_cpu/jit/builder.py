"""Writes one LLVM function as text. Ordinary Python runs once, and each operator on a `Value` adds an instruction.

Loading `llvmlite.ir` and printing its objects would take as long as LLVM then needs for a small kernel.
"""

import contextlib
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn, TypeAlias, Union

_TYPES = {"bool": "i1", "float16": "half", "float32": "float", "float64": "double", "pointer": "ptr"}
_TYPES |= {f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)}

_UNROLLED = '!0 = distinct !{!0, !1}\n!1 = !{!"llvm.loop.unroll.count", i32 4}'

Number: TypeAlias = Union["Value", float]


def type_of(dtype: str, lanes: int = 0) -> str:
    return f"<{lanes} x {_TYPES[dtype]}>" if lanes else _TYPES[dtype]


def bits_of(dtype: str) -> int:
    return 1 if dtype == "bool" else int(dtype.lstrip("bfloatuin"))


class Value:
    """A scalar, or a vector of `lanes`, which LLVM splits over as many registers as it needs.

    A scalar beside a vector is converted and repeated. Integers have a sign.
    """

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: "Builder", name: str, dtype: str, lanes: int = 0) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> NoReturn:
        raise TypeError("A kernel's value is unknown while it is written. Use code.when() or .select().")

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def suffix(self) -> str:
        """The part of an intrinsic's name that selects its version for this type."""
        return f"v{self.lanes}" * bool(self.lanes) + f"{self.dtype[0]}{bits_of(self.dtype)}"

    def like(self, other: Number) -> "Value":
        """Returns `other` in this value's type."""
        return self.code.convert(other, self.dtype, self.lanes)

    def _pair(self, other: Number) -> tuple["Value", "Value"]:
        return (
            (other.like(self), other)
            if isinstance(other, Value) and other.lanes > self.lanes
            else (self, self.like(other))
        )

    def _binary(self, other: Number, for_integers: str, for_floats: str = "") -> "Value":
        a, b = self._pair(other)
        return self.code.emit(f"{for_floats if a.is_float else for_integers} {a}, {b.name}", a.dtype, a.lanes)

    def _compare(self, other: Number, for_integers: str, for_floats: str) -> "Value":
        a, b = self._pair(other)
        test = f"fcmp {for_floats}" if a.is_float else f"icmp {for_integers}"
        return self.code.emit(f"{test} {a}, {b.name}", "bool", a.lanes)

    # "contract" allows a fused multiply-add, and nothing else that could change a result.
    def __add__(self, other: Number) -> "Value":
        return self._binary(other, "add", "fadd contract")

    def __sub__(self, other: Number) -> "Value":
        return self._binary(other, "sub", "fsub contract")

    def __rsub__(self, other: Number) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Number) -> "Value":
        return self._binary(other, "mul", "fmul contract")

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Number) -> "Value":
        return self._binary(other, "", "fdiv")

    def __rtruediv__(self, other: Number) -> "Value":
        return self.like(other) / self

    def __floordiv__(self, other: Number) -> "Value":
        """For integers that are not negative, like `%`."""
        return self._binary(other, "udiv")

    def __mod__(self, other: Number) -> "Value":
        return self._binary(other, "urem")

    def __and__(self, other: Number) -> "Value":
        return self._binary(other, "and")

    def __or__(self, other: Number) -> "Value":
        return self._binary(other, "or")

    def __xor__(self, other: Number) -> "Value":
        return self._binary(other, "xor")

    def __lshift__(self, other: Number) -> "Value":
        return self._binary(other, "shl")

    def __rshift__(self, other: Number) -> "Value":
        return self._binary(other, "ashr")

    def shift_in_zeros(self, other: Number) -> "Value":
        return self._binary(other, "lshr")

    def __neg__(self) -> "Value":
        return self.code.emit(f"fneg {self}", self.dtype, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __lt__(self, other: Number) -> "Value":
        return self._compare(other, "slt", "olt")

    def __le__(self, other: Number) -> "Value":
        return self._compare(other, "sle", "ole")

    def __gt__(self, other: Number) -> "Value":
        return self._compare(other, "sgt", "ogt")

    def __ge__(self, other: Number) -> "Value":
        return self._compare(other, "sge", "oge")

    def __eq__(self, other: Number) -> "Value":  # type: ignore[override]
        return self._compare(other, "eq", "oeq")

    def __ne__(self, other: Number) -> "Value":  # type: ignore[override]
        return self._compare(other, "ne", "une")

    def select(self, a: Number, b: Number) -> "Value":
        """Returns `a` where this condition holds, and `b` elsewhere. Two Python numbers give int64."""
        values = [each for each in (a, b) if isinstance(each, Value)]
        widest = max(values, key=lambda each: each.lanes, default=None)
        dtype, lanes = ("int64", self.lanes) if widest is None else (widest.dtype, max(widest.lanes, self.lanes))
        arms = ", ".join(str(self.code.convert(each, dtype, lanes)) for each in (a, b))
        return self.code.emit(f"select {self}, {arms}", dtype, lanes)

    def maximum(self, other: Number) -> "Value":
        """Gives `other` if either is NaN, like `minimum`."""
        return (self > other).select(self, other)

    def minimum(self, other: Number) -> "Value":
        return (self < other).select(self, other)

    def intrinsic(self, name: str, *others: Number) -> "Value":
        """Calls one of LLVM's functions whose arguments and result all have this type, such as "sqrt"."""
        return self.code.call(f"llvm.{name}.{self.suffix}", [self, *map(self.like, others)], self.dtype, self.lanes)

    def to(self, dtype: str, *, unsigned: bool = False) -> "Value":
        if dtype == self.dtype or dtype == "bool":
            return self if dtype == self.dtype else self != 0
        unsigned, grows = unsigned or self.dtype == "bool", bits_of(self.dtype) < bits_of(dtype)
        if dtype.startswith("float"):
            how = ("fpext" if grows else "fptrunc") if self.is_float else "uitofp" if unsigned else "sitofp"
        else:
            how = "fptosi" if self.is_float else "trunc" if not grows else "zext" if unsigned else "sext"
        return self.code.emit(f"{how} {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)

    def bitcast(self, dtype: str | None = None) -> "Value":
        """By default, shows the bits of floats as integers, or the reverse."""
        dtype = dtype or ("int" if self.is_float else "float") + self.dtype[-2:]
        return self.code.emit(f"bitcast {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)

    def shuffle(self, lanes: Iterable[int], second: "Value | None" = None) -> "Value":
        """Returns the named lanes, where those of `second` follow this vector's."""
        chosen = self.code.vector(lanes)
        return self.code.emit(
            f"shufflevector {self}, {self if second is None else second}, {chosen}", self.dtype, chosen.lanes
        )

    def lane(self, at: int) -> "Value":
        return self.code.emit(f"extractelement {self}, i32 {at}", self.dtype)

    def any(self) -> "Value":
        return self.code.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], "bool") if self.lanes else self


class Variable:
    """A value that changes, as `variable.value = ...`. LLVM keeps it in registers."""

    def __init__(self, first: Value) -> None:
        self._first, self._place = first, first.code.allocate(first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._first.code.emit(f"load {self._first.type}, {self._place}", self._first.dtype, self._first.lanes)

    @value.setter
    def value(self, new: Number) -> None:
        self._first.code.do(f"store {self._first.like(new)}, {self._place}")


class Builder:
    """The function `i64 name(ptr, i64, i64, i64)`. A loop is a `for` over a generator here, and has no `break`."""

    def __init__(self) -> None:
        self._head: list[str] = []
        self._body: list[str] = []
        self._declarations: dict[str, str] = {}
        self._constants: dict[str, Value] = {}
        self._count = 0
        self.arguments = (Value(self, "%a", "pointer"), *[Value(self, f"%{name}", "int64") for name in "bcd"])

    def text(self, name: str, result: Value | None) -> str:
        header = f"define i64 @{name}(ptr %a, i64 %b, i64 %c, i64 %d) nounwind {{"
        ending = f"ret {'i64 0' if result is None else result}\n}}"
        return "\n".join([*self._declarations.values(), header, *self._head, *self._body, ending, _UNROLLED])

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, instruction: str) -> None:
        self._body.append(instruction)

    def emit(self, instruction: str, dtype: str, lanes: int = 0, *, at_start: bool = False) -> Value:
        name = "%" + self._fresh()
        (self._head if at_start else self._body).append(f"{name} = {instruction}")
        return Value(self, name, dtype, lanes)

    def allocate(self, type: str) -> Value:
        """Returns the address of stack memory."""
        return self.emit(f"alloca {type}, align 64" if "[" in type else f"alloca {type}", "pointer", at_start=True)

    def call(self, function: "str | Value", arguments: Iterable[Value], dtype: str | None, lanes: int = 0) -> Value:
        """Calls an intrinsic by name, or a C function by its address. With no `dtype`, the result is unusable."""
        arguments, returned = list(arguments), type_of(dtype, lanes) if dtype else "void"
        if isinstance(function, str):
            parameters = ", ".join(each.type for each in arguments)
            self._declarations[function], callee = f"declare {returned} @{function}({parameters})", "@" + function
        else:
            callee = self.emit(f"inttoptr {function} to ptr", "pointer").name
        instruction = f"call {returned} {callee}({', '.join(map(str, arguments))})"
        if dtype:
            return self.emit(instruction, dtype, lanes)
        self.do(instruction)
        return self.convert(0, "int64")

    def convert(self, value: Number, dtype: str, lanes: int = 0) -> Value:
        """Returns a number, a scalar or a vector of as many lanes in the given type."""
        is_constant = not isinstance(value, Value)
        scalar = value.to(dtype) if isinstance(value, Value) else Value(self, _literal(value, dtype), dtype)
        if scalar.lanes or not lanes:
            assert scalar.lanes == lanes, f"a vector of {scalar.lanes} lanes meets one of {lanes}"
            return scalar
        key = f"{lanes} {scalar}"
        if key not in self._constants:
            one = self.emit(
                f"insertelement {type_of(dtype, 1)} poison, {scalar}, i32 0", dtype, 1, at_start=is_constant
            )
            spread = f"shufflevector {one}, {one}, <{lanes} x i32> zeroinitializer"
            vector = self.emit(spread, dtype, lanes, at_start=is_constant)
            if not is_constant:
                return vector
            self._constants[key] = vector
        return self._constants[key]

    def vector(self, numbers: Iterable[int], dtype: str = "int32") -> Value:
        lanes = [f"{_TYPES[dtype]} {int(each)}" for each in numbers]
        return Value(self, f"<{', '.join(lanes)}>", dtype, len(lanes))

    def variable(self, first: Number, dtype: str = "int64", lanes: int = 0) -> Variable:
        return Variable(first if isinstance(first, Value) else self.convert(first, dtype, lanes))

    def branches(self, condition: Value) -> Iterator[bool]:
        """Yields True and then False, for the code that runs if the condition holds and if it does not."""
        label = self._fresh()
        self.do(f"br {condition}, label %{label}.True, label %{label}.False")
        for holds in (True, False):
            self.do(f"{label}.{holds}:")
            yield holds
            self.do(f"br label %{label}.end")
        self.do(f"{label}.end:")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        for holds in self.branches(condition):
            if holds:
                yield

    def repeat_while(self, condition: Callable[[], Value], *, is_unrolled: bool = False) -> Iterator[None]:
        label = self._fresh()
        self.do(f"br label %{label}.test\n{label}.test:")
        self.do(f"br {condition()}, label %{label}.body, label %{label}.end\n{label}.body:")
        yield
        self.do(f"br label %{label}.test{', !llvm.loop !0' * is_unrolled}\n{label}.end:")

    def range(self, start: Number, stop: Number, step: Number = 1, *, is_unrolled: bool = False) -> Iterator[Value]:
        """Only loops of a few scalar instructions gain from being unrolled."""
        counter = self.variable(start)
        for _ in self.repeat_while(lambda: counter.value < stop, is_unrolled=is_unrolled):
            at = counter.value
            yield at
            counter.value = at._binary(step, "add nsw")


def _literal(number: float, dtype: str) -> str:
    if dtype == "bool":
        return "true" if number else "false"
    if not dtype.startswith("float"):
        bits = bits_of(dtype)
        return str((int(number) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    if dtype == "float32":  # LLVM wants the bits of a float64 that float32 can hold exactly.
        number = struct.unpack("f", struct.pack("f", number))[0]
    return "0x" + struct.pack(">d", number).hex()
