"""The Kullback-Leibler and Jensen-Shannon divergences of `p = softmax(x)` and `q = softmax(y)`.

With `r = log(q / p)`, KL is the sum of `p * (exp(r) - 1 - r)`. Unlike those of `-p * r`, none of these terms is
negative, and an error that all of a line's `r` share changes their sum only by its square.
"""

import math
from typing import NamedTuple

from .._program import Broadcast, Elements, Line, PerLine, Symbol, program
from .softmax import masked

_FAR = 1e30  # Stands for an infinite `r`, and gives 0 with a probability of 0.
# Of `(exp(r) - 1 - r) / r**2` for `abs(r) < 1`, from the highest power down, in float32 and float64.
_SERIES = {is_double: [1 / math.factorial(n) for n in range(17 if is_double else 9, 1, -1)] for is_double in (0, 1)}


class _Pair(NamedTuple):
    p: Symbol
    q: Symbol
    log_ratio: Symbol
    is_empty: Symbol  # The line has no `p`.
    is_infinite: Symbol  # It has a class that only `q` rules out.


def _difference(line: Line, y: Symbol, x: Symbol) -> tuple[Symbol, Symbol]:
    """Returns `y - x` and its rounding error. Logits that nearly agree would otherwise lose what sets them apart."""
    if line.is_differentiated:
        y, x = y.masked_fill(y == -math.inf, 0), x.masked_fill(x == -math.inf, 0)
    rounded = y - x
    part = rounded - y
    return rounded, ((y - (rounded - part)) - (x + part)).detach()


def _pair(line: Line, x: Symbol, y: Symbol, where: Symbol | None, scale: float) -> _Pair:
    x, y = masked(x, where), masked(y, where)
    first, second = line.exponentials(x, scale, for_log=True), line.exponentials(y, scale, for_log=True)
    rest_x = first.rest().masked_fill(first.peak == math.inf, math.nan)
    rest_y = second.rest().masked_fill(second.peak == math.inf, math.nan)
    rise = rest_y - rest_x
    growth = line.log1p((rise / (rest_x + 1)).where(rise >= 0, -rise / (rest_y + 1)))
    (each, each_error), (peaks, peaks_error) = _difference(line, y, x), _difference(line, second.peak, first.peak)
    log_ratio = ((each - peaks) + (each_error - peaks_error)) * scale - growth.where(rise >= 0, -growth)
    p, q = first.power * (1 / (rest_x + 1)), second.power * (1 / (rest_y + 1))
    is_infinite = (line.sum(((y == -math.inf) & (x > -math.inf)).to(x.dtype)) > 0) & (rise == rise)
    return _Pair(p, q, log_ratio.masked_fill(p == 0, _FAR), first.peak == -math.inf, is_infinite)


def _near(line: Line, log_ratio: Symbol) -> Symbol:
    return log_ratio.where(log_ratio.abs() < 1, 0) if line.is_differentiated else log_ratio


def _terms(line: Line, p: Symbol, q: Symbol, log_ratio: Symbol) -> Symbol:
    near, coefficients = _near(line, log_ratio), _SERIES[int(line.is_double(p))]
    series = near * coefficients[0] + coefficients[1]
    for each in coefficients[2:]:
        series = series * near + each
    return (p * near * near * series).where(log_ratio.abs() < 1, q - p - p * log_ratio)


def _slopes(line: Line, p: Symbol, log_ratio: Symbol, factor: Symbol) -> Symbol:
    """Returns the gradient of `-sum(p * log_ratio)` for the logits of `p`."""
    return (p * (line.sum(p * log_ratio) - log_ratio) * factor).masked_fill(p == 0, 0)


@program
def kl(
    line: Line, x: Elements, y: Elements, where: Broadcast | None, scale: float, result_format: str | None
) -> PerLine:
    p, q, log_ratio, is_empty, is_infinite = _pair(line, x, y, where, scale)
    return line.sum(_terms(line, p, q, log_ratio)).masked_fill(is_empty, 0).masked_fill(is_infinite, math.inf)


@program
def kl_gradients(
    line: Line, x: Elements, y: Elements, where: Broadcast | None, grad: PerLine, scale: float, of_x: bool, of_y: bool
) -> tuple[Elements | None, Elements | None]:
    p, q, log_ratio, is_empty, is_infinite = _pair(line, x, y, where, scale)
    is_constant, for_x, for_y = is_empty | is_infinite, None, None
    if of_x:
        for_x = _slopes(line, p, log_ratio, grad * scale).masked_fill(is_constant, 0)
    if of_y:
        excess = (p * line.expm1(_near(line, log_ratio))).where(log_ratio.abs() < 1, q - p)
        for_y = (excess * (grad * scale)).masked_fill(is_constant | (excess == 0), 0)
    return for_x, for_y


def _to_mixture(line: Line, pair: _Pair, share: float) -> tuple[Symbol, Symbol]:
    """Returns `log(m / p)` and `log(m / q)`. Neither cancels, since the share of `q` in `m` is at most a half."""
    log_ratio = pair.log_ratio.masked_fill((pair.q == 0) & (pair.p != 0), -_FAR)
    highest = 60 if line.is_double(log_ratio) else 30  # Beyond it, `p` adds nothing to `m`.
    capped = log_ratio.masked_fill(log_ratio > highest, highest)
    logarithm = line.log1p(line.expm1(capped) * share)
    from_p, from_q = logarithm + (log_ratio - capped), logarithm - capped
    if not line.is_differentiated:
        return from_p, from_q
    # Their slopes would cancel for the less likely of the two.
    is_near, is_rising, odds = log_ratio.abs() < 1, log_ratio > 0, line.exp(-log_ratio.abs())
    from_larger = line.log((odds * (1 - share) + share).where(is_rising, odds * share + (1 - share)))
    far_p, far_q = from_larger + log_ratio.where(is_rising, 0), from_larger - log_ratio.masked_fill(is_rising, 0)
    return from_p.where(is_near, far_p), from_q.where(is_near, far_q)


@program
def js(line: Line, x: Elements, y: Elements, where: Broadcast | None, scale: float, share: float) -> PerLine:
    pair = _pair(line, x, y, where, scale)
    mixture, (from_p, from_q) = pair.p * (1 - share) + pair.q * share, _to_mixture(line, pair, share)
    return line.sum(_terms(line, pair.p, mixture, from_p) * (1 - share) + _terms(line, pair.q, mixture, from_q) * share)


@program
def js_gradients(
    line: Line,
    x: Elements,
    y: Elements,
    where: Broadcast | None,
    grad: PerLine,
    scale: float,
    share: float,
    of_x: bool,
    of_y: bool,
) -> tuple[Elements | None, Elements | None]:
    pair = _pair(line, x, y, where, scale)
    from_p, from_q = _to_mixture(line, pair, share)
    return (
        _slopes(line, pair.p, from_p, grad * (scale * (1 - share))) if of_x else None,
        _slopes(line, pair.q, from_q, grad * (scale * share)) if of_y else None,
    )
