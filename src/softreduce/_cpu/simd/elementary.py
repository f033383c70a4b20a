"""Exponentials, logarithms and tanh on vectors, each within about ten units in the last place."""

import math
from collections.abc import Sequence

from ..jit.builder import Value

_LN_2 = math.log(2)

# Chebyshev fits of (2**f - 1) / f on [-1/2, 1/2].
_EXP2 = {
    "float32": (0.0013381302537320797, 0.009666368515385448, 0.05550381013796457, 0.2402234903802036, _LN_2),
    "float64": (
        *(4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06),
        *(1.525273382983612e-05, 0.0001540353044173605, 0.0013333558146416936, 0.009618129107606888),
        *(0.0555041086648216, 0.24022650695910097, _LN_2),
    ),
}
# The series of log((1 + s) / (1 - s)) / s, in s**2.
_LOG = {"float32": [2 / k for k in range(9, 0, -2)], "float64": [2 / k for k in range(21, 0, -2)]}
_MANTISSA_BITS_AND_BIAS = {"float32": (23, 127), "float64": (52, 1023)}


def _fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power comes first."""
    result = x.like(coefficients[0])
    for each in coefficients[1:]:
        result = _fma(result, x, each)
    return result


def _exp_parts(x: Value, scale: Value) -> tuple[Value, Value]:
    """Returns `power` and `excess`, with `exp(x * scale) = power * (1 + excess)`, which must not overflow.

    The scale joins the range reduction, so a temperature costs no time.
    """
    mantissa_bits, bias = _MANTISSA_BITS_AND_BIAS[x.dtype]
    rate = scale * (1 / _LN_2)
    x = x.like(-bias / rate).maximum(x)  # There the power's bits are all 0.
    rounder = 1.5 * 2**mantissa_bits + bias  # Adding it leaves the biased exponent in the low bits.
    rounded = _fma(x, rate, rounder)
    fraction = _fma(x, rate, rounder - rounded)
    return (rounded.bitcast() << mantissa_bits).bitcast(), fraction * _polynomial(fraction, _EXP2[x.dtype])


def exp(x: Value, scale: Value) -> Value:
    """Returns `exp(x * scale)` for a positive float64 scale, with 0 in place of subnormal results."""
    power, excess = _exp_parts(x, scale)
    return _fma(power, excess, power)


def expm1(x: Value, scale: Value | float = 1.0) -> Value:
    power, excess = _exp_parts(x, x.code.convert(scale, "float64"))
    return _fma(power, excess, power - 1)


def tanh(x: Value, scale: Value) -> Value:
    """Returns `tanh(x * scale)`."""
    change = expm1(-x.intrinsic("fabs"), 2 * scale)
    return (change / (change + 2)).intrinsic("copysign", x)


def _log_of_sum(x: Value, offset: int) -> Value:
    """Returns `log(x + offset)` for an offset of 0 or 1, and NaN for NaN."""
    mantissa_bits, bias = _MANTISSA_BITS_AND_BIAS[x.dtype]
    biased = ((x + 1 if offset else x) * math.sqrt(2)).bitcast() >> mantissa_bits
    shrink = ((2 * bias - biased) << mantissa_bits).bitcast()
    near = _fma(x, shrink, shrink - 1 if offset else -1)  # (x + offset) / 2**exponent - 1, with one rounding
    s = near / (near + 2)
    exponent = (biased - bias).to("int32").to(x.dtype)  # AVX2 cannot convert int64.
    return _fma(exponent, _LN_2, s * _polynomial(s * s, _LOG[x.dtype]))


def log(x: Value) -> Value:
    return _log_of_sum(x, 0)


def log1p(x: Value) -> Value:
    return _log_of_sum(x, 1)
