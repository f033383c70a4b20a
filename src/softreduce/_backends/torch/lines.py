"""`TensorLine`: the line of a program that runs on tensors, as plain PyTorch.

Tracing and export record this code. So it uses only operators that both ONNX exporters know, and no result depends on
a Python branch on a size.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._program import Level
from .folds import Folds
from .routing import is_exported
from .tensors import widest_float

_CALL, _LINE, _ELEMENT = (int(each) for each in Level)


class Value:
    """A tensor that knows what it varies with, so that a value for each group can meet one for each element."""

    def __init__(self, folds: Folds, tensor: Tensor, level: int) -> None:
        self.folds, self.tensor, self.level = folds, tensor, level

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype

    def at(self, level: int) -> Tensor:
        return self.folds.spread(self.tensor) if level == _ELEMENT and self.level == _LINE else self.tensor

    def apply(self, function: Callable[..., Tensor], *others: Any) -> "Value":
        level = self.level
        for each in others:
            if isinstance(each, Value) and each.level > level:
                level = each.level
        arguments = [each.at(level) if isinstance(each, Value) else each for each in others]
        return Value(self.folds, function(self.at(level), *arguments), level)

    def __add__(self, other: Any) -> "Value":
        return self.apply(torch.add, other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply(torch.sub, other)

    def __rsub__(self, other: Any) -> "Value":
        return self.apply(lambda x, y: y - x, other)

    def __mul__(self, other: Any) -> "Value":
        return self if type(other) in (int, float) and other == 1 else self.apply(torch.mul, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply(torch.div, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.apply(torch.reciprocal) * other

    def __and__(self, other: Any) -> "Value":
        return self.apply(torch.logical_and if self.dtype == torch.bool else torch.bitwise_and, other)

    def __xor__(self, other: Any) -> "Value":
        return self.apply(torch.bitwise_xor, other)

    def __rshift__(self, other: Any) -> "Value":
        return self.apply(torch.bitwise_right_shift, other)

    def __or__(self, other: Any) -> "Value":
        return self.apply(torch.logical_or, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return self.apply(torch.neg)

    def logical_not(self) -> "Value":
        return self.apply(torch.logical_not)

    __invert__ = logical_not

    def __lt__(self, other: Any) -> "Value":
        return self.apply(torch.lt, other)

    def __le__(self, other: Any) -> "Value":
        return self.apply(torch.le, other)

    def __gt__(self, other: Any) -> "Value":
        return self.apply(torch.gt, other)

    def __ge__(self, other: Any) -> "Value":
        return self.apply(torch.ge, other)

    def __eq__(self, other: Any) -> "Value":  # type: ignore[override]
        return self.apply(torch.eq, other)

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return self.apply(torch.ne, other)

    def abs(self) -> "Value":
        return self.apply(torch.abs)

    def sqrt(self) -> "Value":
        return self.apply(torch.sqrt)

    def clamp_min(self, lowest: Any) -> "Value":
        return self.masked_fill(self < lowest, lowest)

    def where(self, condition: "Value", other: Any) -> "Value":
        return condition.apply(torch.where, self, other)

    def masked_fill(self, condition: "Value", value: Any) -> "Value":
        if isinstance(value, Value):
            return condition.apply(torch.where, value, self)
        return self.apply(torch.masked_fill, condition, value)  # `where` would first make a tensor of the number.

    def to(self, dtype: torch.dtype) -> "Value":
        return self if dtype == self.dtype else Value(self.folds, self.tensor.to(dtype), self.level)

    def detach(self) -> "Value":
        return Value(self.folds, self.tensor.detach(), self.level)


class _Exponentials:
    def __init__(self, line: "TensorLine", x: Value, scale: float, for_log: bool) -> None:
        self._line, folds = line, line.folds
        x = x.masked_fill(x == -math.inf, -math.inf)  # This stops any gradient.
        self._x = x
        if not for_log:
            self.peak = line.table(folds.extreme(x.tensor.detach(), largest=True))
            self.gap = (x - self.peak.masked_fill(self.peak == -math.inf, 0)) * scale
            self.power = line.exp(self.gap)
            return
        highest, top = folds.first_extreme(x.tensor, largest=True, empty=-math.inf)
        peak = line.table(highest)
        self._is_top = (line.position == line.table(top)) & (x > -math.inf)
        shift = peak.masked_fill(peak == -math.inf, 0)
        # Through the shift, the peak's gradient is 1 less the others': exact if it dominates, and cancelling if not.
        dominates = line.sum(line.exp((x - shift).detach(), scale)) < 2
        self.peak, shift = peak.where(dominates, peak.detach()), shift.where(dominates, shift.detach())
        self.gap = ((x - shift) * scale).masked_fill(self._is_top & dominates, 0)
        self.power = line.exp(self.gap)

    def mass(self, only: Value | None = None) -> Value:
        return self._line.sum(self.power if only is None else self.power.where(only, 0))

    def rest(self) -> Value:
        return self._line.sum(self.power - self._is_top.to(self.power.dtype)).masked_fill(self.peak == math.inf, 0)

    def weighted_masses(self, weight: Value) -> tuple[Value, Value]:
        terms, is_peak = weight * self.power.masked_fill(self._x == math.inf, 1), self._x == self.peak
        return self._line.sum(terms.where(is_peak, 0)), self._line.sum(terms.masked_fill(is_peak, 0))

    def sum_of_gaps(self, weight: Value) -> Value:
        if weight.dtype == torch.bool:
            return self._line.sum(self.gap.where(weight, 0))
        return self._line.sum(weight * self.gap.masked_fill((weight == 0) & (self.gap == -math.inf), 0))

    def sum_of_power_gaps(self) -> Value:
        return self._line.sum(self.power * self.gap.masked_fill(self.power == 0, 0))


class TensorLine:
    """Implements `Line`."""

    def __init__(self, folds: Folds, is_differentiated: bool) -> None:
        self.folds, self.is_differentiated = folds, is_differentiated

    def table(self, x: Tensor) -> Value:
        return Value(self.folds, x, _LINE)

    def elements(self, x: Tensor) -> Value:
        return Value(self.folds, x, _ELEMENT)

    def shared(self, x: Tensor) -> Value:
        return Value(self.folds, x, _CALL)

    @property
    def position(self) -> Value:
        return self.elements(self.folds.positions())

    def as_position(self, ids: Value) -> Value:
        return ids

    def count(self) -> Value:
        return self.table(self.folds.count())

    def sum(self, x: Value) -> Value:
        return self.table(self.folds.sum(x.tensor))

    def total(self, x: Value) -> Value:
        return self.shared(self.folds.expanded(self.wide(x).tensor, self.folds.table_shape).sum())

    def product(self, x: Value) -> Value:
        return self.table(self.folds.product(x.tensor))

    def product_of_others(self, x: Value) -> Value:
        product, vjp = torch.func.vjp(self.folds.product, x.tensor)[:2]
        return self.elements(vjp(torch.ones_like(product))[0])

    def extreme(self, x: Value, *, largest: bool, empty: float, only: Value | None = None) -> Value:
        return self.first_extreme(x, largest=largest, empty=empty, nowhere=self.folds.length, only=only)[0]

    def first_extreme(
        self, x: Value, *, largest: bool, empty: float, nowhere: int, only: Value | None = None
    ) -> tuple[Value, Value]:
        """`nowhere` is always the length of the axis."""
        chosen = None if only is None else only.tensor
        extreme, position = self.folds.first_extreme(x.tensor, largest=largest, empty=empty, only=chosen)
        return self.table(extreme), self.table(position)

    def exponentials(self, x: Value, scale: float, *, for_log: bool) -> _Exponentials:
        return _Exponentials(self, x, scale, for_log)

    def channel_sum(self, x: Value) -> Value:
        return self.elements(x.tensor.sum(2, keepdim=True))

    def place(self, value: Value, at: Value) -> Value:
        return self.elements(self.folds.place(value.tensor, at.tensor))

    def lookup(self, table: Value, ids: Value) -> Value:
        return ids.apply(lambda ids: table.tensor.index_select(0, ids.reshape(-1)).reshape(ids.shape))

    def wide(self, x: Any) -> Value:
        dtype = widest_float(self.folds.like)
        return x.to(dtype) if isinstance(x, Value) else self.shared(self.folds.like.new_zeros((), dtype=dtype) + x)

    def single(self, x: Value) -> Value:
        return x.to(torch.float32)

    def is_double(self, x: Value) -> bool:
        return x.dtype == torch.float64

    def exp(self, x: Value, scale: float = 1.0) -> Value:
        return (x * scale).apply(torch.exp)

    def expm1(self, x: Value) -> Value:
        return self.tanh(x, 0.5) * (self.exp(x) + 1) if is_exported() else x.apply(torch.expm1)  # ONNX has none.

    def log(self, x: Value) -> Value:
        return x.apply(torch.log)

    def log1p(self, x: Value) -> Value:
        return x.apply(_log1p_for_onnx if is_exported() else torch.log1p)

    def tanh(self, x: Value, scale: float = 1.0) -> Value:
        return (x * scale).apply(torch.tanh)

    def needed_only_if(self, condition: Value) -> None:
        pass

    def refuse(self, condition: Value) -> None:
        pass


def _log1p_for_onnx(x: Tensor) -> Tensor:
    """ONNX has only `log(1 + x)`, which loses the digits of a small `x`. There the series takes over."""
    small = x.clamp(-0.02, 0.02)
    s = small / (small + 2)
    square = s * s
    return torch.where(x.abs() < 0.02, s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))), (x + 1).log())
