"""`log(abs(sum(weight * exp(x))))`. An element with a weight of 0 is absent, whatever it holds."""

import math

from .._program import Broadcast, Elements, Exponentials, Line, PerLine, Symbol, program
from .reductions import kept
from .softmax import masked


def _selected(x: Symbol, weight: Symbol, is_kept: Symbol | None) -> tuple[Symbol, Symbol]:
    return masked(x, is_kept), weight if is_kept is None else weight.where(is_kept, 0)


def _exponentials(line: Line, x: Symbol, weight: Symbol) -> Exponentials:
    return line.exponentials(x.masked_fill(weight == 0, -math.inf), 1.0, for_log=True)


def _powers_without_weight(line: Line, x: Symbol, peak: Symbol, weight: Symbol) -> Symbol:
    """Such an element still gives its weight a gradient. It may lie far above the peak, where this saturates."""
    gap, highest = x - peak, 700 if line.is_double(x) else 85
    gap = gap.where((weight == 0) & (gap < math.inf), -math.inf)
    return line.exp(gap.masked_fill(gap > highest, highest))


@program
def logsumexp(
    line: Line, x: Elements, weight: Broadcast, where: Broadcast | None, skips_nan: bool, is_signed: bool
) -> tuple[PerLine, PerLine]:
    x, weight = _selected(x, weight, kept(x, weight, where, skips_nan))
    exponentials = _exponentials(line, x, weight)
    at_peak, elsewhere = exponentials.weighted_masses(weight)
    if line.is_differentiated:
        elsewhere = elsewhere + line.sum(weight * _powers_without_weight(line, x, exponentials.peak, weight))
    at_peak, elsewhere = line.wide(at_peak), line.wide(elsewhere)
    total = at_peak + elsewhere
    nonzero = total.masked_fill(total == 0, 1)
    lost = ((elsewhere - (total - at_peak)) / nonzero).detach()  # It keeps the digits of a logarithm near 0.
    magnitude = nonzero.abs()
    logarithm = (line.log(magnitude) + lost).masked_fill(magnitude == math.inf, math.inf)
    result = logarithm.masked_fill(total == 0, -math.inf) + exponentials.peak
    sign = ((total > 0).to(total.dtype) - (total < 0).to(total.dtype)).masked_fill(result != result, math.nan)
    if line.is_differentiated:
        result = result.masked_fill(result == -math.inf, -math.inf)
    return result if is_signed else result.masked_fill(total < 0, math.nan), sign


@program
def gradients(
    line: Line,
    x: Elements,
    weight: Broadcast,
    where: Broadcast | None,
    grad: PerLine,
    skips_nan: bool,
    of_x: bool,
    of_weight: bool,
) -> tuple[Elements | None, Elements | None]:
    x, weight = _selected(x, weight, kept(x, weight, where, skips_nan))
    exponentials = _exponentials(line, x, weight)
    at_peak, elsewhere = exponentials.weighted_masses(weight)
    total = at_peak + elsewhere
    factor = (grad / total.masked_fill(total == 0, 1)).masked_fill(total == 0, 0)
    for_x = for_weight = None
    if of_x:
        for_x = (exponentials.power * weight * factor).masked_fill((x == -math.inf) | (weight == 0), 0)
    if of_weight:
        power = exponentials.power + _powers_without_weight(line, x, exponentials.peak, weight)
        for_weight = (power * factor).masked_fill(x == -math.inf, 0)
    return for_x, for_weight
