"""Elementary functions, and the state of a logsumexp: the maximum, and the sum of the other exponentials."""

import math

import triton
import triton.language as tl

from .operands import scalar, total

INF = tl.constexpr(math.inf)


@triton.jit
def exp(x, scale):
    """Returns `exp(x * scale)`, for the bits of `scale`."""
    if x.dtype.is_fp64():
        return tl.exp(x * scalar(scale, x))
    else:
        return tl.exp2(x * (scalar(scale, tl.zeros((), tl.float64)) * 1.4426950408889634).to(tl.float32))


@triton.jit
def log1p(x):
    # Dividing by what was really added to 1 undoes the rounding of the sum.
    added = (x + 1) - 1
    return tl.where(added == 0, x, tl.log(x + 1) * (x / added))


@triton.jit
def tanh(x):
    t = -2 * tl.abs(x)
    power = tl.exp(t)
    expm1 = tl.where(power == 1, t, tl.where(t < -1, power - 1, (power - 1) * t / tl.log(power)))
    return tl.where(x < 0, expm1, -expm1) / (expm1 + 2)


@triton.jit
def shift_of(peak):
    return tl.where(peak == -INF, 0, peak)


@triton.jit
def poisoned(value, peak):
    return tl.where(peak == INF, peak - peak, value)


@triton.jit
def combine_exponentials(state, arguments):
    peaks, rests = state[0], state[1]
    peak = tl.max(peaks, 2, keep_dims=True)
    is_top = peaks == shift_of(peak)
    others = tl.where(is_top, rests, (rests + 1) * exp(peaks - shift_of(peak), arguments.scale))
    return peak, total(others) + tl.maximum(total(is_top.to(tl.int32)) - 1, 0).to(peak.dtype)
