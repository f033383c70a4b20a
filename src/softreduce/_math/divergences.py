"""The Kullback-Leibler and Jensen-Shannon divergences of `p = softmax(x)` and `q = softmax(y)`.

With `r = log(q / p)`, KL is the sum of `p * (exp(r) - 1 - r)`. Unlike those of `-p * r`, none of these terms is
negative, and an error that all of a line's `r` share changes their sum only by its square.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._program import Broadcast, Elements, Line, PerLine, Record, Symbol, program
from .softmax import masked

_FAR = 1e30  # Stands for an infinite `r`, and gives 0 with a probability of 0.
# Of `(exp(r) - 1 - r) / r**2` for `abs(r) < 1`, from the highest power down, in float32 and float64.
_SERIES = {is_double: [1 / math.factorial(n) for n in range(17 if is_double else 9, 1, -1)] for is_double in (0, 1)}


class _State(NamedTuple):
    peak_x: Symbol
    rest_x: Symbol
    peak_y: Symbol
    rest_y: Symbol


class _Pair(NamedTuple):
    p: Symbol
    q: Symbol
    log_ratio: Symbol
    state: _State


def _difference(line: Line, y: Symbol, x: Symbol) -> tuple[Symbol, Symbol]:
    """Returns `y - x` and its rounding error. Logits that nearly agree would otherwise lose what sets them apart."""
    if line.is_differentiated:
        y, x = y.masked_fill(y == -math.inf, 0), x.masked_fill(x == -math.inf, 0)
    rounded = y - x
    part = rounded - y
    return rounded, ((y - (rounded - part)) - (x + part)).detach()


def _pair(line: Line, x: Symbol, y: Symbol, scale: float, known: Sequence[Symbol] | None) -> _Pair:
    """The state of the forward pass, where it is `known`, spares the gradient two passes."""
    if known is None:
        first, second = line.exponentials(x, scale, for_log=True), line.exponentials(y, scale, for_log=True)
        rests = [each.rest().masked_fill(each.peak == math.inf, math.nan) for each in (first, second)]
        state, powers = _State(first.peak, rests[0], second.peak, rests[1]), [first.power, second.power]
    else:
        state = _State(*known)
        powers = [
            line.exp(z - peak.masked_fill(peak == -math.inf, 0), scale) for z, peak in [(x, known[0]), (y, known[2])]
        ]
    peak_x, rest_x, peak_y, rest_y = state
    rise = rest_y - rest_x
    growth = line.log1p((rise / (rest_x + 1)).where(rise >= 0, -rise / (rest_y + 1)))
    (each, each_error), (peaks, peaks_error) = _difference(line, y, x), _difference(line, peak_y, peak_x)
    log_ratio = ((each - peaks) + (each_error - peaks_error)) * scale - growth.where(rise >= 0, -growth)
    p, q = powers[0] * (1 / (rest_x + 1)), powers[1] * (1 / (rest_y + 1))
    return _Pair(p, q, log_ratio.masked_fill(p == 0, _FAR), state)


def _is_infinite(line: Line, x: Symbol, y: Symbol, state: _State) -> Symbol:
    """Whether the line has no NaN, and a class that only `q` rules out."""
    return (line.sum(((y == -math.inf) & (x > -math.inf)).to(x.dtype)) > 0) & (state.rest_x + state.rest_y >= 0)


def _terms(line: Line, p: Symbol, q: Symbol, log_ratio: Symbol) -> Symbol:
    near = log_ratio.where(log_ratio.abs() < 1, 0) if line.is_differentiated else log_ratio
    coefficients = _SERIES[int(line.is_double(p))]
    series = near * coefficients[0] + coefficients[1]
    for each in coefficients[2:]:
        series = series * near + each
    return (p * near * near * series).where(log_ratio.abs() < 1, q - p - p * log_ratio)


def _slopes(line: Line, p: Symbol, log_ratio: Symbol, factor: Symbol) -> Symbol:
    """Returns the gradient of `-sum(p * log_ratio)` for the logits of `p`."""
    return (p * (line.sum(p * log_ratio) - log_ratio) * factor).masked_fill(p == 0, 0)


@program
def kl(
    line: Line,
    x: Elements,
    y: Elements,
    where: Broadcast | None,
    scale: float,
    with_state: bool,
    result_format: str | None,
) -> tuple[PerLine, Record | None]:
    """In the state, an infinite line looks like one without any `p`. Neither has a gradient."""
    x, y = masked(x, where), masked(y, where)
    p, q, log_ratio, state = _pair(line, x, y, scale, None)
    result, is_infinite = line.sum(_terms(line, p, q, log_ratio)), _is_infinite(line, x, y, state)
    result = result.masked_fill(state.peak_x == -math.inf, 0).masked_fill(is_infinite, math.inf)
    return result, (state.peak_x.masked_fill(is_infinite, -math.inf), *state[1:]) if with_state else None


@program
def kl_gradients(
    line: Line,
    x: Elements,
    y: Elements,
    where: Broadcast | None,
    known: Record | None,
    grad: PerLine,
    scale: float,
    of_x: bool,
    of_y: bool,
) -> tuple[Elements | None, Elements | None]:
    x, y = masked(x, where), masked(y, where)
    p, q, log_ratio, state = _pair(line, x, y, scale, known)
    is_constant, for_x, for_y = state.peak_x == -math.inf, None, None
    if known is None:
        is_constant = is_constant | _is_infinite(line, x, y, state)
    if of_x:
        for_x = _slopes(line, p, log_ratio, grad * scale).masked_fill(is_constant, 0)
    if of_y:
        excess = q - p
        if not line.is_differentiated:  # Where both are nearly certain of one class, that would cancel.
            at_peaks = (state.rest_x - state.rest_y) / ((state.rest_x + 1) * (state.rest_y + 1))
            excess = excess.masked_fill(q == p, 0)  # A fused product would leave its rounding error.
            excess = excess.masked_fill((x == state.peak_x) & (y == state.peak_y), at_peaks)
        for_y = (excess * (grad * scale)).masked_fill(is_constant | (y == -math.inf), 0)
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
def js(
    line: Line, x: Elements, y: Elements, where: Broadcast | None, scale: float, share: float, with_state: bool
) -> tuple[PerLine, Record | None]:
    pair = _pair(line, masked(x, where), masked(y, where), scale, None)
    mixture, (from_p, from_q) = pair.p * (1 - share) + pair.q * share, _to_mixture(line, pair, share)
    terms = _terms(line, pair.p, mixture, from_p) * (1 - share) + _terms(line, pair.q, mixture, from_q) * share
    return line.sum(terms), pair.state if with_state else None


@program
def js_gradients(
    line: Line,
    x: Elements,
    y: Elements,
    where: Broadcast | None,
    known: Record | None,
    grad: PerLine,
    scale: float,
    share: float,
    of_x: bool,
    of_y: bool,
) -> tuple[Elements | None, Elements | None]:
    pair = _pair(line, masked(x, where), masked(y, where), scale, known)
    from_p, from_q = _to_mixture(line, pair, share)
    return (
        _slopes(line, pair.p, from_p, grad * (scale * (1 - share))) if of_x else None,
        _slopes(line, pair.q, from_q, grad * (scale * share)) if of_y else None,
    )
