"""Products of floats whose partial results never leave the range, and their gradient.

The state is a mantissa, a power of two, and the numbers of zeros and of infinities. A NaN counts as both.
"""

import dataclasses

from .compiler import jitted
from .elementary import INF
from .lines import Line, Strip, per_line, put, read, write
from .reducers import Reduction, reducer
from .settings import LONG, WIDE
from .vectors import State, Vector, absolute, cast, copysign, maximum, minimum, reinterpret, select

_BIAS, _MANTISSA_BITS = 1023, 52


@jitted
def _split(x: Vector) -> tuple[Vector, Vector]:
    """Returns the signed mantissa and the exponent of a normal number."""
    biased = (reinterpret(x) >> _MANTISSA_BITS) & 2047
    exponent = reinterpret(biased | 0x4330000000000000) - (2.0**52 + _BIAS)  # The bits of 2**52 + biased.
    return reinterpret(reinterpret(x) - ((biased - _BIAS) << _MANTISSA_BITS)), exponent


@jitted
def _start() -> State:
    return cast(WIDE, 1), cast(WIDE, 0), cast(WIDE, 0), cast(WIDE, 0)


@jitted
def _factor(value: Vector, _: Vector, __: Vector, ___: Reduction) -> State:
    x = cast(WIDE, value)
    is_zero, is_huge, is_tiny = (x == 0) | (x != x), ~(absolute(x) < INF), absolute(x) < 1e-300
    mantissa, exponent = _split(select(is_zero | is_huge, copysign(1.0, x), select(is_tiny, x * 2.0**100, x)))
    return mantissa, select(is_tiny & ~is_zero, exponent - 100, exponent), cast(WIDE, is_zero), cast(WIDE, is_huge)


@jitted
def _multiply(a: State, b: State, _: Reduction) -> State:
    mantissa, exponent = _split(a[0] * b[0])
    return mantissa, exponent + a[1] + b[1], a[2] + b[2], a[3] + b[3]


@jitted
def _value(mantissa: Vector, exponent: Vector, zeros: Vector, infinities: Vector) -> Vector:
    exponent = cast(LONG, select((zeros > 0) | (infinities > 0), 0.0, minimum(maximum(exponent, -2000.0), 2000.0)))
    half = exponent >> 1
    for part in (half, exponent - half):
        mantissa *= reinterpret((part + _BIAS) << _MANTISSA_BITS)
    return select(zeros > 0, 0.0, cast(WIDE, 1)) * select(infinities > 0, INF, cast(WIDE, 1)) * mantissa


@jitted
def _finish(state: State, line: Line, extras: Reduction) -> None:
    put(extras.result, line, _value(state[0], state[1], state[2], state[3]))


@jitted
def _other_factors(state: State, line: Line, x: Strip, _: Strip, out: Strip, extras: Reduction) -> None:
    upstream = per_line(WIDE, extras.upstream, line, 0)
    for step in range(line.steps):
        own = _factor(read(x, line, step, 1), upstream, upstream, extras)
        others = _value(state[0] / own[0], state[1] - own[1], state[2] - own[2], state[3] - own[3])
        write(out, line, step, others * upstream)


VALUE = reducer(("WIDE",) * 4, _start, _factor, _multiply, _finish)
GRADIENT = dataclasses.replace(VALUE, emit=_other_factors, finish=None)
