"""Grouped reductions and gather, and their gradients."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._shapes import resized
from .._types import Partition
from .exponentials import INF
from .operands import add, bits, dense, itself, per_line, put, read, scalar, total, view_of
from .partitions import plan_of
from .sweep import Operation, sweep

_NOWHERE = tl.constexpr(2**62)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Arguments(NamedTuple):
    x: Any
    out: Tensor
    table: Tensor | None = None  # The upstream gradient, or the values to gather.
    positions: Tensor | None = None
    fill: int = 0
    limit: int = 0  # The bits of ddof, or the length of the axis.
    variant: Any = None  # The largest and not the smallest; std and not var.


@triton.jit
def _load(place, arguments):
    return (read(arguments.x, place),)


@triton.jit
def keep(state, place, arguments):
    put(arguments.out + place.home, state[0], place.at_home)


@triton.jit
def _counted(values, place, arguments):
    return values[0].to(tl.float64), tl.full(values[0].shape, 1, tl.int64)


@triton.jit
def _divide(state, place, arguments):
    sums, count = state
    mean = sums.to(tl.float64) / count.to(tl.float64)
    put(arguments.out + place.home, tl.where(count > 0, mean, scalar(arguments.fill, mean)), place.at_home)


@triton.jit
def _product(x):
    # Triton has no product, and its interpreter would run a custom reduction element by element.
    is_last = tl.arange(0, x.shape[2])[None, None, :] == x.shape[2] - 1
    return total(tl.where(is_last, tl.cumprod(x, 2), 0))


@triton.jit
def _widened(values, place, arguments):
    return (values[0] if values[0].dtype.is_int() else values[0].to(tl.float64),)


@triton.jit
def _multiply(state, arguments):
    return (_product(state[0]),)


@triton.jit
def _power_of_two(exponent):
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _split(x):
    """Returns the signed mantissa and the exponent of a normal number."""
    raw = x.to(tl.int64, bitcast=True)
    exponent = ((raw >> 52) & 2047) - 1023
    return (raw - (exponent << 52)).to(tl.float64, bitcast=True), exponent


@triton.jit
def _factor(values, place, arguments):
    """Returns a mantissa, a power of two, and whether it is 0 or infinite. NaN is both."""
    x = values[0].to(tl.float64)
    is_zero, is_huge = (x == 0) | (x != x), (tl.abs(x) == INF) | (x != x)
    lift = tl.where(((x.to(tl.int64, bitcast=True) >> 52) & 2047 == 0) & ~is_zero, 100, 0).to(tl.int64)
    sign = tl.where(x.to(tl.int64, bitcast=True) < 0, -1.0, 1.0).to(tl.float64)
    mantissa, exponent = _split(tl.where(is_zero | is_huge, sign, x * _power_of_two(lift)))
    return mantissa, exponent - lift, is_zero.to(tl.int64), is_huge.to(tl.int64)


@triton.jit
def _combine_factors(state, arguments):
    mantissas, exponents = state[0], total(state[1])
    if mantissas.shape[2] > 512:  # So many mantissas could overflow.
        blocks = tl.reshape(mantissas, (mantissas.shape[0], mantissas.shape[1], mantissas.shape[2] // 512, 512))
        is_last = tl.arange(0, 512)[None, None, None, :] == 511
        mantissas, carried = _split(tl.sum(tl.where(is_last, tl.cumprod(blocks, 3), 0), 3))
        exponents += total(carried)
    mantissa, carry = _split(_product(mantissas))
    return mantissa, exponents + carry, total(state[2]), total(state[3])


@triton.jit
def _from_factors(mantissa, exponent, zeros, infinities):
    exponent = tl.where((zeros > 0) | (infinities > 0), 0, tl.minimum(tl.maximum(exponent, -2000), 2000))
    value = mantissa * _power_of_two(exponent >> 1) * _power_of_two(exponent - (exponent >> 1))
    return tl.where(zeros > 0, 0.0, 1.0) * tl.where(infinities > 0, INF, 1.0) * value


@triton.jit
def _finish_factors(state, place, arguments):
    put(arguments.out + place.home, _from_factors(state[0], state[1], state[2], state[3]), place.at_home)


@triton.jit
def _other_factors(state, values, place, arguments):
    own = _factor(values, place, arguments)
    others = _from_factors(state[0] / own[0], state[1] - own[1], state[2] - own[2], state[3] - own[3])
    put(arguments.out + place.flat, others * per_line(arguments.table, place), place.valid)


@triton.jit
def _moments(values, place, arguments):
    x = values[0].to(tl.float64)
    return tl.zeros_like(x) + 1, x, tl.zeros_like(x)


@triton.jit
def _combine_moments(state, arguments):
    counts, means, squares = state
    # Measuring from a member makes the variance of a constant group exactly 0.
    count, anchor = total(counts), tl.max(tl.where(counts > 0, means, -INF), 2, keep_dims=True)
    offsets = tl.where(counts > 0, means - anchor, 0)
    drift = total(counts * offsets) / tl.maximum(count, 1)
    return count, anchor + drift, total(squares + counts * (offsets - drift) * (offsets - drift))


@triton.jit
def _spread_of(state, arguments):
    freedom = state[0] - scalar(arguments.limit, state[0])
    return tl.sqrt(state[2] / freedom) if arguments.variant else state[2] / freedom, freedom


@triton.jit
def _finish_moments(state, place, arguments):
    spread, freedom = _spread_of(state, arguments)
    put(arguments.out + place.home, tl.where(freedom > 0, spread, scalar(arguments.fill, spread)), place.at_home)


@triton.jit
def _scaled_deviation(state, values, place, arguments):
    spread, freedom = _spread_of(state, arguments)
    slope = tl.where(spread == 0, 0, 1 / (freedom * spread)) if arguments.variant else 2 / freedom
    slope = tl.where(freedom > 0, slope * per_line(arguments.table, place), 0)
    put(arguments.out + place.flat, tl.where(slope == 0, 0, (values[0] - state[1]) * slope), place.valid)


@triton.jit
def _oriented(x, arguments):
    """Reverses the order if the smallest is wanted. Doing it twice gives `x` back."""
    return x if arguments.variant else (~x if x.dtype.is_int() else -x)


@triton.jit
def _located(values, place, arguments):
    return _oriented(values[0], arguments), tl.broadcast_to(place.row, values[0].shape)


@triton.jit
def _first_highest(state, arguments):
    keys, positions = state
    is_real = positions != _NOWHERE
    best = tl.max(tl.where(is_real, keys, -(2**63) if keys.dtype.is_int() else -INF), 2, keep_dims=True)
    nans = total(tl.where(keys != keys, keys, 0))  # NaN if there is one, and otherwise 0.
    wins = is_real & tl.where(nans != nans, keys != keys, keys == best)
    return best + nans, tl.min(tl.where(wins, positions, _NOWHERE), 2, keep_dims=True)


@triton.jit
def _finish_located(state, place, arguments):
    key, position = state
    fill = arguments.fill if key.dtype.is_int() else scalar(arguments.fill, key)
    put(arguments.out + place.home, tl.where(position == _NOWHERE, fill, _oriented(key, arguments)), place.at_home)
    if arguments.positions is not None:
        put(arguments.positions + place.home, tl.where(position == _NOWHERE, arguments.limit, position), place.at_home)


@triton.jit
def _load_table(place, arguments):
    return tl.load(arguments.table + place.home, place.at_home)


@triton.jit
def _copy(state, value, place, arguments):
    if arguments.positions is not None:
        value = tl.where(per_line(arguments.positions, place) == place.row, value, tl.zeros_like(value))
    tl.store(arguments.out + place.flat, value, place.valid)


_WIDE, _LONG = torch.float64, torch.int64
_MOMENTS = Operation(_load, _moments, _combine_moments, (0, 0, 0), finish=_finish_moments, fields=(_WIDE,) * 3)
_EXTREME = Operation(_load, _located, _first_highest, (0, _NOWHERE.value), finish=_finish_located, fields=(None, _LONG))
_REDUCERS = {
    "sum": Operation(_load, _widened, add, (0,), finish=keep, fields=(_WIDE,)),
    "mean": Operation(_load, _counted, add, (0, 0), finish=_divide, fields=(_WIDE, _LONG)),
    "prod": Operation(
        _load, _factor, _combine_factors, (1, 0, 0, 0), finish=_finish_factors, fields=(_WIDE, _LONG, _LONG, _LONG)
    ),
    **dict.fromkeys(("min", "max"), _EXTREME),
    **dict.fromkeys(("var", "std"), _MOMENTS),
}
_ON_INTEGERS = {
    "sum": _REDUCERS["sum"]._replace(fields=()),
    "prod": Operation(_load, itself, _multiply, (1,), finish=keep),
}
_FACTORS = _REDUCERS["prod"]._replace(emit=_other_factors, finish=None)
_DEVIATIONS = _MOMENTS._replace(emit=_scaled_deviation, finish=None)
_GATHER = Operation(_load_table, emit=_copy)


def reduce(x: Tensor, groups: Partition, axis: int, how: str, fill: float, ddof: float) -> Tensor:
    out, variant = x.new_empty(resized(x.shape, axis, groups.size)), tl.constexpr(how in ("max", "std"))
    operation = (_REDUCERS if x.is_floating_point() else _ON_INTEGERS)[how]
    sweep(
        operation,
        x,
        x.shape,
        axis,
        groups,
        Arguments(view_of(x, axis), out, None, None, bits(fill), bits(ddof), variant),
    )
    return out


def extreme(x: Tensor, groups: Partition, axis: int, largest: bool, fill: float) -> tuple[Tensor, Tensor]:
    values, positions = (x.new_empty(resized(x.shape, axis, groups.size), dtype=each) for each in (x.dtype, _LONG))
    scalars = (bits(fill) if x.is_floating_point() else int(fill), groups.length, tl.constexpr(largest))
    sweep(_EXTREME, x, x.shape, axis, groups, Arguments(view_of(x, axis), values, None, positions, *scalars))
    return values, positions


def extreme_backward(grad: Tensor, positions: Tensor | None, groups: Partition, axis: int) -> Tensor:
    """With no positions, gives every row its group's value."""
    out, raw = grad.new_empty(resized(grad.shape, axis, groups.length)), _INTEGERS[grad.itemsize]
    sweep(
        _GATHER, out, out.shape, axis, groups, Arguments(None, out.view(raw), dense(grad).view(raw), dense(positions))
    )
    return out


def gather(values: Tensor, groups: Partition, axis: int) -> Tensor:
    return extreme_backward(values, None, groups, axis)


def mean_backward(grad: Tensor, groups: Partition, axis: int) -> Tensor:
    counts = plan_of(groups).segments[0].diff().view(groups.size, *[1] * (grad.ndim - axis - 1))
    return gather((grad / (counts.float() if grad.itemsize == 2 else counts)).to(grad.dtype), groups, axis)


def reduce_backward(grad: Tensor, x: Tensor, groups: Partition, axis: int, how: str, ddof: float) -> Tensor:
    out = x.new_empty(x.shape)
    arguments = Arguments(view_of(x, axis), out, dense(grad), None, 0, bits(ddof), tl.constexpr(how == "std"))
    sweep(_FACTORS if how == "prod" else _DEVIATIONS, x, x.shape, axis, groups, arguments)
    return out
