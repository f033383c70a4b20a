"""The Triton functions that kernels call. Triton's interpreter has no libdevice, so they do without."""

import math

import triton
import triton.language as tl

_TAYLOR = tl.constexpr(tuple(1 / math.factorial(degree) for degree in range(13, -1, -1)))


@triton.jit
def exp_in_float64(x):
    """Triton's own has a branch, which keeps a whole tile of results alive before any is summed, and so spills."""
    x = tl.where(x < -750, -750, tl.where(x > 710, 710, x))
    # Adding 1.5 * 2**52 rounds to an integer, and leaves it in the lowest bits.
    biased = x * 1.4426950408889634 + 6755399441055744.0
    doublings = biased - 6755399441055744.0
    # log(2) comes in two parts, of which the first is so short that its product is exact.
    rest = x - doublings * 0.6931471803691238 - doublings * 1.9082149292705877e-10
    power = tl.full(x.shape, _TAYLOR[0], tl.float64)
    for at in tl.static_range(1, 14):
        power = tl.fma(power, rest, tl.full(x.shape, _TAYLOR[at], tl.float64))
    exponent = biased.to(tl.int64, bitcast=True).to(tl.int32)
    # In two factors, since one could not be subnormal.
    first, second = (exponent >> 1) + 1023, exponent - (exponent >> 1) + 1023
    power *= (first.to(tl.int64) << 52).to(tl.float64, bitcast=True)
    return power * (second.to(tl.int64) << 52).to(tl.float64, bitcast=True)


@triton.jit
def log1p(x):
    rounded = 1 + x
    return tl.log(rounded) + (x - (rounded - 1)) / rounded  # The second term restores what the sum dropped.


@triton.jit
def tanh(x):
    """Subtracts a small share from `x` or from its sign, so that the share's error hardly counts."""
    is_small, square, power = tl.abs(x) < 0.6, x * x, tl.exp(-2 * tl.abs(x))
    # From eight levels of Lambert's continued fraction.
    above = square * (675675 + square * (45045 + square * (594 + square)))
    below = 2027025 + square * (945945 + square * (51975 + square * (630 + square)))
    share = tl.where(is_small, above, 2 * power) / tl.where(is_small, below, 1 + power)
    whole = tl.where(is_small, x, tl.where(x < 0, -1.0, 1.0).to(x.dtype))
    return whole - whole * share


@triton.jit
def multiply_mantissas(a, b):
    product = a * b
    return tl.where(tl.abs(product) < 2, product, product * 0.5)
