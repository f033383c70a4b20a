"""The state of a logsumexp: a line's maximum, and the sum of the other elements' exponentials relative to it.

The maximum's own term is exactly 1. Leaving it out of the sum keeps the digits of a logarithm that is nearly 0.
"""

import operator
from typing import Any

from .compiler import jitted, setting
from .elementary import INF, NAN, exp, tanh
from .lines import RUN, Line, Strip, across, fetch_next, look_ahead, read, write
from .settings import REAL
from .vectors import State, Vector, absolute, cast, maximum, select

MASKED = setting("MASKED")  # The second operand is a mask.
CAPPED = setting("CAPPED")  # The logits pass through `extras.softcap`.
FOR_LOG = setting("FOR_LOG")  # The sum will be used in a logarithm.
KEEPS = setting("KEEPS")  # The exponentials may wait in the output, to be scaled there.
FUSED = setting("FUSED")  # The line is emitted right after it is summarised.


@jitted
def read_masked(x: Strip, mask: Strip, line: Line, step: int) -> Vector:
    value = read(x, line, step, -INF)
    if MASKED:
        return select(read(mask, line, step, 0) != 0, value, -INF)
    return value


@jitted
def capped(x: Vector, extras: Any) -> Vector:
    if CAPPED:
        return select(absolute(x) == INF, x, tanh(x, extras.cap_scale) * extras.softcap)
    return x


@jitted
def shift_of(peak: Vector) -> Vector:
    """Returns what to subtract from a line's logits: not -inf, which would turn them into NaN."""
    return select(peak == -INF, 0.0, peak)


@jitted
def poisoned(value: Vector, peak: Vector) -> Vector:
    return select(peak == INF, NAN, value)


@jitted
def summarise_exponentials(line: Line, x: Strip, mask: Strip, out: Strip, extras: Any) -> State:
    peak = cast(REAL, -INF)
    for step in range(line.steps):
        look_ahead(x, line, step)
        look_ahead(out, line, step)
        peak = maximum(read_masked(x, mask, line, step), peak)
    peak = capped(across(maximum, peak), extras)
    shift = shift_of(peak)
    total, ties = cast(REAL, 0), cast(REAL, 0)
    for first in range(0, line.steps, RUN):
        run = cast(REAL, 0)
        for step in range(first, first + RUN if first + RUN < line.steps else line.steps):
            logit = capped(read_masked(x, mask, line, step), extras)
            power = exp(logit - shift, extras.scale)
            fetch_next(x, line, step)
            if not KEEPS:
                fetch_next(out, line, step)
            if FOR_LOG:
                run, ties = select(logit == shift, run, run + power), select(logit == shift, ties + 1, ties)
            else:
                run += power
            if KEEPS and FUSED:
                write(out, line, step, power)
        total += run
    if FOR_LOG:
        return peak, across(operator.add, total) + maximum(0.0, across(operator.add, ties) - 1)
    return peak, maximum(0.0, across(operator.add, total) - 1)


@jitted
def merge_exponentials(a: State, b: State, extras: Any) -> State:
    a_wins = a[0] >= b[0]
    peak, rest = select(a_wins, a[0], b[0]), select(a_wins, a[1], b[1])
    other_peak, other_rest = select(a_wins, b[0], a[0]), select(a_wins, b[1], a[1])
    gap = select(other_peak == INF, 0.0, other_peak - shift_of(peak))
    return peak, rest + (other_rest + 1) * exp(gap, extras.scale)
