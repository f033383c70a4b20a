"""The line of a traced program. It builds the richer folds from the five that engines implement."""

import math
from typing import NamedTuple

from .graph import Carried, Level, Node, Operand, Output, Role, node
from .symbol import Symbol, Value, as_node

REFUSED = Operand("refused", Role.FLAG, "int64")
DOUBTED = Operand("doubted", Role.FLAG, "int64")

_BIAS, _MANTISSA_BITS = 1023, 52
# Without a shift: the exponents that are safe, and the least mass at which all results above 1e-30 keep their digits.
_HIGHEST_EXPONENT, _LOWEST_EXPONENT, _LEAST_MASS = 85.0, -85.0, 1e-7


class Tracing(NamedTuple):
    """What an engine chooses about a trace. A shortcut that fails sets the flag `DOUBTED`, and must be done without.

    Attributes:
        position: The dtype of positions, which is "int32" only for an axis shorter than 2**31.
        skips_peak: A shortcut that takes exponentials without first finding the maximum.
        plain_products: A shortcut that multiplies without keeping the exponents apart.
    """

    position: str = "int32"
    skips_peak: bool = False
    plain_products: bool = False


def fold(op: str, x: Symbol, carried: Carried | None = None) -> Symbol:
    if not isinstance(x, Symbol) or x.node.level is not Level.ELEMENT or x.dtype == "bool":
        raise TypeError(f"A line's {op} needs a number for each element. Convert booleans with .to().")
    return Symbol(node(op, [x.node], x.dtype, carried))


def scaled(op: str, x: Symbol, scale: Value) -> Symbol:
    factor = as_node(scale, "float64")
    if factor.level is not Level.CALL:
        raise TypeError(f"The scale of {op} must be the same for all lines. Multiply by any other first.")
    return Symbol(node(op, [x.node, factor], x.dtype))


def shift_of(peak: Symbol) -> Symbol:
    """Returns what to subtract from a line's elements: not -inf, which would turn them into NaN."""
    return peak.masked_fill(peak == -math.inf, 0)


class _Exponentials:
    def __init__(self, x: Symbol, scale: Value) -> None:
        self.peak, self._x, self._scale = fold("max", x), x, as_node(scale, "float64")
        self.gap = (x - shift_of(self.peak)) * scale
        self.power = scaled("exp", x - shift_of(self.peak), scale)
        self._is_peak = x == shift_of(self.peak)

    def _sum(self, kind: str, term: Symbol, companion: Symbol | None = None) -> Symbol:
        return fold(
            "sum", term, Carried(kind, self.peak.node, self._scale, None if companion is None else companion.node)
        )

    def mass(self, only: Symbol | None = None) -> Symbol:
        return self._sum("powers", self.power if only is None else self.power.where(only, 0))

    def _split(self, at_peak: Symbol, elsewhere: Symbol) -> tuple[Symbol, Symbol]:
        ties = self._sum("ties", at_peak)
        return ties, self._sum("other powers", elsewhere.masked_fill(self._is_peak, 0), ties)

    def rest(self) -> Symbol:
        ties, others = self._split(self._is_peak.to(self._x.dtype), self.power)
        return others + (ties - 1).clamp_min(0)

    def weighted_masses(self, weight: Symbol) -> tuple[Symbol, Symbol]:
        return self._split(weight.where(self._is_peak, 0).to(self._x.dtype), self.power * weight)

    def sum_of_gaps(self, weight: Symbol) -> Symbol:
        term = self.gap.where(weight, 0) if weight.dtype == "bool" else (weight * self.gap).where(weight != 0, 0)
        return self._sum("gaps", term, fold("sum", weight.to(self._x.dtype)))

    def sum_of_power_gaps(self) -> Symbol:
        return self._sum("power gaps", (self.power * self.gap).masked_fill(self.power == 0, 0), self.mass())


class _UnshiftedExponentials(_Exponentials):
    def __init__(self, line: "TracedLine", x: Symbol, scale: Value) -> None:
        self._line, self.gap = line, x * scale
        self.power = scaled("exp", x, scale)

    def mass(self, only: Symbol | None = None) -> Symbol:
        # A power that underflows leaves a trace, which tells its line from one with nothing in it.
        trace = (self.gap != -math.inf).to(self.gap.dtype) * math.exp(_LOWEST_EXPONENT)
        term = self.power.masked_fill(self.gap > _HIGHEST_EXPONENT, math.inf).clamp_min(trace)
        mass = fold("sum", term if only is None else term.where(only, 0))
        self._line.flag(DOUBTED, (mass > math.exp(_HIGHEST_EXPONENT)) | ((mass > 0) & (mass < _LEAST_MASS)))
        return mass


class _Factors(NamedTuple):
    """A product as a mantissa, a power of two, and the numbers of zeros and of infinities. NaN counts as both."""

    mantissa: Symbol
    exponent: Symbol
    zeros: Symbol
    infinities: Symbol

    def value(self) -> Symbol:
        is_special = (self.zeros > 0) | (self.infinities > 0)
        exponent = (-(-self.exponent).clamp_min(-2000)).clamp_min(-2000).masked_fill(is_special, 0).to("int64")
        value = self.mantissa * _power_of_two(exponent >> 1) * _power_of_two(exponent - (exponent >> 1))
        value = value.masked_fill(self.zeros > 0, value * 0)
        return value.masked_fill(self.infinities > 0, value * math.inf)


def _power_of_two(exponent: Symbol) -> Symbol:
    return ((exponent + _BIAS) << _MANTISSA_BITS).bitcast()


def _as_factors(x: Symbol) -> _Factors:
    is_zero, is_infinite, is_tiny = (x == 0) | (x != x), ~(x.abs() < math.inf), x.abs() < 1e-300
    bits = x.masked_fill(is_tiny, x * 2.0**100).bitcast()
    # As the lowest bits of 2**52, an integer becomes a float with no conversion.
    biased = ((bits >> _MANTISSA_BITS) & 2047) | ((_BIAS + _MANTISSA_BITS) << _MANTISSA_BITS)
    exponent = biased.bitcast() - (2.0**_MANTISSA_BITS + _BIAS)
    mantissa = ((bits & ~(2047 << _MANTISSA_BITS)) | (_BIAS << _MANTISSA_BITS)).bitcast()
    exponent = exponent.masked_fill(is_tiny, exponent - 100)
    return _Factors(mantissa, exponent, is_zero.to("float64"), is_infinite.to("float64"))


def _ordered(x: Symbol, largest: bool) -> Symbol:
    """Returns integers that rise as `x` gets more extreme. NaN has the highest, and no float has the lowest."""
    if x.dtype.startswith("int"):
        return x if largest else ~x
    bits, highest = (x + 0.0 if largest else 0.0 - x).bitcast(), 2 ** (int(x.dtype[-2:]) - 1) - 1  # -0 becomes 0.
    return bits.masked_fill(bits < 0, bits ^ highest).masked_fill(x != x, highest)


def _from_ordered(key: Symbol, like: Symbol, largest: bool) -> Symbol:
    if like.dtype.startswith("int"):
        return key if largest else ~key
    value = key.masked_fill(key < 0, key ^ (2 ** (int(key.dtype[-2:]) - 1) - 1)).bitcast()
    return value if largest else 0.0 - value


def _highest(keys: Symbol, only: Symbol | None) -> Symbol:
    return fold("max", keys if only is None else keys.where(only, -(2 ** (int(keys.dtype[-2:]) - 1))))


class TracedLine:
    """Implements `Line`."""

    is_differentiated = False

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        self.position = Symbol(node("position", (), tracing.position))
        self.needed: Node | None = None
        self._flags: dict[Operand, Symbol] = {}

    def flag(self, operand: Operand, condition: Symbol) -> None:
        self._flags[operand] = condition | self._flags[operand] if operand in self._flags else condition

    def flags(self) -> list[Output]:
        return [Output(operand, condition.node) for operand, condition in self._flags.items()]

    def as_position(self, ids: Symbol) -> Symbol:
        if self.position.dtype == "int32" and ids.dtype != "int32":
            ids = ids.where((ids >= 0) & (ids < 2**31), -1)
        return ids.to(self.position.dtype)

    def count(self) -> Symbol:
        return Symbol(node("count", [as_node(1, "float64")], "float64"))

    def sum(self, x: Symbol) -> Symbol:
        return fold("sum", x)

    def total(self, x: Symbol) -> Symbol:
        if x.node.level is Level.ELEMENT:
            raise TypeError("A total needs a number for each line. Sum the elements first.")
        return Symbol(node("total", [x.node], "float64"))

    def product(self, x: Symbol) -> Symbol:
        if x.dtype.startswith("int"):
            return fold("product", x)
        if not self._tracing.plain_products:
            return self._factors(x).value()
        product = fold("product", x)
        self.flag(DOUBTED, ~((product.abs() > 0) & (product.abs() < math.inf)))
        return product

    def product_of_others(self, x: Symbol) -> Symbol:
        if self._tracing.plain_products:
            return self.product(x) / x
        whole, factors = self._factors(x), _as_factors(x)
        counts = (a - b for a, b in zip(whole[1:], factors[1:], strict=True))
        return _Factors(whole.mantissa / factors.mantissa, *counts).value()

    def _factors(self, x: Symbol) -> _Factors:
        factors = _as_factors(x)
        mantissa = fold("mantissa_product", factors.mantissa)
        # The powers of two that this fold drops follow from the logarithms, which need be right only to within a half.
        logs = self.sum(self.log1p(factors.mantissa.abs() - 1)) - self.log1p(mantissa.abs() - 1)
        dropped = (logs / math.log(2) + 0.5).to("int64").to("float64")
        return _Factors(
            mantissa, self.sum(factors.exponent) + dropped, self.sum(factors.zeros), self.sum(factors.infinities)
        )

    def extreme(self, x: Symbol, *, largest: bool, empty: Value, only: Symbol | None = None) -> Symbol:
        key = _highest(_ordered(x, largest), only)
        return _from_ordered(key, x, largest).masked_fill(key == key.node.start, empty)

    def first_extreme(
        self, x: Symbol, *, largest: bool, empty: Value, nowhere: Value, only: Symbol | None = None
    ) -> tuple[Symbol, Symbol]:
        keys = _ordered(x, largest)
        if keys.dtype == self.position.dtype == "int32":  # Both fit in one integer, which spares a pass.
            both = _highest((keys.to("int64") << 32) - self.position.to("int64") + (2**32 - 1), only)
            key, position, is_empty = (both >> 32).to("int32"), ~both & (2**32 - 1), both == both.node.start
        else:
            key = _highest(keys, only)
            earliest = _highest(-self.position.to("int64"), keys == key if only is None else only & (keys == key))
            position, is_empty = -earliest, earliest == earliest.node.start
        return _from_ordered(key, x, largest).masked_fill(is_empty, empty), position.masked_fill(is_empty, nowhere)

    def exponentials(self, x: Symbol, scale: Value, *, for_log: bool) -> _Exponentials:
        if self._tracing.skips_peak and not for_log:
            return _UnshiftedExponentials(self, x, scale)
        return _Exponentials(x, scale)

    def channel_sum(self, x: Symbol) -> Symbol:
        return Symbol(node("channel_sum", [x.node], x.dtype))

    def place(self, value: Symbol, at: Symbol) -> Symbol:
        return Symbol(node("place", [value.node, at.node], value.dtype))

    def lookup(self, table: Symbol, ids: Symbol) -> Symbol:
        return Symbol(node("lookup", [ids.node], table.dtype, table.node.operand))

    def wide(self, x: Value) -> Symbol:
        return Symbol(as_node(x, "float64"))

    def single(self, x: Symbol) -> Symbol:
        return x.to("float32")

    def is_double(self, x: Symbol) -> bool:
        return x.dtype == "float64"

    def exp(self, x: Symbol, scale: Value = 1.0) -> Symbol:
        return scaled("exp", x, scale)

    def expm1(self, x: Symbol) -> Symbol:
        return Symbol(node("expm1", [x.node], x.dtype))

    def log(self, x: Symbol) -> Symbol:
        return Symbol(node("log", [x.node], x.dtype))

    def log1p(self, x: Symbol) -> Symbol:
        return Symbol(node("log1p", [x.node], x.dtype))

    def tanh(self, x: Symbol, scale: Value = 1.0) -> Symbol:
        return scaled("tanh", x, scale)

    def needed_only_if(self, condition: Symbol) -> None:
        if condition.node.depth or condition.node.level is Level.ELEMENT:
            raise TypeError("Whether a line is needed must be known before any of its elements is read.")
        self.needed = condition.node if condition.node.level is Level.LINE else None

    def refuse(self, condition: Symbol) -> None:
        self.flag(REFUSED, condition)
