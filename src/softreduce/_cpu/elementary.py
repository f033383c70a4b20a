"""exp, log1p and tanh on vectors, each within a few units in the last place."""

import math

from .compiler import jitted
from .settings import IS_DOUBLE, REAL
from .vectors import Vector, absolute, cast, copysign, fma, maximum, polynomial, reinterpret

INF = math.inf
NAN = math.nan

_LOG2_E = 1.4426950408889634
_LN_2 = 0.6931471805599453

# Chebyshev fits of (2**f - 1) / f on [-1/2, 1/2].
_EXP2_SINGLE = (0.0013381302537320797, 0.009666368515385448, 0.05550381013796457, 0.2402234903802036, _LN_2)
_EXP2_DOUBLE = (
    *(4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06),
    *(1.525273382983612e-05, 0.0001540353044173605, 0.0013333558146416936, 0.009618129107606888),
    *(0.0555041086648216, 0.24022650695910097, _LN_2),
)
# The series of log((1 + s) / (1 - s)) / s, in s**2.
_LOG_DOUBLE = tuple(2 / k for k in range(21, 0, -2))
_LOG_SINGLE = _LOG_DOUBLE[-5:]


@jitted
def exp_parts(x: Vector, scale: float) -> tuple[Vector, Vector]:
    """Returns `power` and `excess`, with `exp(x * scale) = power * (1 + excess)`, which must not overflow.

    The scale joins the range reduction, so a temperature costs no time.
    """
    mantissa, bias, limit = (52, 1023, 1e300) if IS_DOUBLE else (23, 127, 1e35)
    rate = scale * _LOG2_E
    rate = limit if rate > limit else rate if rate > 1 / limit else 1 / limit
    x = maximum(-bias / rate, x)  # There the power's bits are all 0.
    rounder = 1.5 * (1 << mantissa) + bias  # Adding it leaves the biased exponent in the low bits.
    rounded = fma(x, rate, rounder)
    fraction = fma(x, rate, rounder - rounded)
    if IS_DOUBLE:
        excess = fraction * polynomial(fraction, _EXP2_DOUBLE)
    else:
        excess = fraction * polynomial(fraction, _EXP2_SINGLE)
    return reinterpret(reinterpret(rounded) << mantissa), excess


@jitted
def exp(x: Vector, scale: float) -> Vector:
    """Returns `exp(x * scale)`, with 0 in place of subnormal results."""
    power, excess = exp_parts(x, scale)
    return fma(power, excess, power)


@jitted
def tanh(x: Vector, scale: float) -> Vector:
    """Returns `tanh(x * scale)`."""
    power, excess = exp_parts(-absolute(x), 2 * scale)
    expm1 = fma(power, excess, power - 1.0)
    return copysign(expm1 / (expm1 + 2.0), x)


@jitted
def log1p(x: Vector) -> Vector:
    """Returns `log(1 + x)` for finite `x >= 0`."""
    mantissa, bias = (52, 1023) if IS_DOUBLE else (23, 127)
    biased = reinterpret((x + 1.0) * 1.4142135623730951) >> mantissa
    shrink = reinterpret((2 * bias - biased) << mantissa)
    near = fma(x, shrink, shrink - 1.0)  # (1 + x) / 2**exponent - 1, and exactly x where x is small
    s = near / (near + 2.0)
    if IS_DOUBLE:
        exponent = reinterpret(biased | 0x4330000000000000) - (2.0**52 + bias)  # AVX2 cannot convert int64.
        series = polynomial(s * s, _LOG_DOUBLE)
    else:
        exponent = cast(REAL, biased - bias)
        series = polynomial(s * s, _LOG_SINGLE)
    return fma(exponent, _LN_2, s * series)
