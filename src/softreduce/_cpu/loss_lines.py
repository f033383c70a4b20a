"""Cross-entropy along a line of logits.

With `q` the weighted, smoothed target, a row's loss is `sum(q) * log(1 + rest) + sum(q * (peak - logits))`. So its
state is that of a logsumexp, with the two sums: `(peak, rest, mass, gap)`.
"""

import functools
import operator
from typing import NamedTuple

from .._types import LOSS_STATE_FIELDS as STATE_FIELDS
from .compiler import jitted, setting
from .elementary import INF, exp
from .exponentials import CAPPED, across, capped, merge_exponentials, poisoned, shift_of, summarise_exponentials
from .lines import RUN, Line, Strip, lane_is_inside, look_ahead, offsets, per_line, put, read, write
from .operation import Operation
from .pointers import Pointer, present
from .rows import load_stretched
from .settings import ALONG, KEY, LONG, REAL, ROW, ROWS, WIDTH
from .vectors import State, Vector, any_lane, cast, lane_numbers, maximum, minimum, select

SOFT = setting("SOFT")  # The second operand holds the target; otherwise `Loss.ids` does.
SMOOTHED = setting("SMOOTHED")


class Loss(NamedTuple):
    state: Pointer  # `(STATE_FIELDS, rows)`, then the mean's denominator.
    rows: int
    ids: Pointer
    weight: Pointer  # Of the classes at hand.
    first_class: int
    ignore_index: int
    own_share: float  # Of the target, after smoothing.
    even_share: float  # What smoothing gives each class.
    scale: float  # Of the capped logits.
    softcap: float
    cap_scale: float  # Of the logits under the tanh.


class Gradient(NamedTuple):
    loss: Loss
    sample_weight: Pointer
    upstream: Pointer
    upstream_per_row: int
    is_mean: int


@jitted
def _targets(line: Line, loss: Loss) -> tuple[Vector, Vector, int, int]:
    """Returns each lane's class within the line, whether it counts, and the range of steps that have target mass."""
    ids = per_line(LONG, loss.ids, line, 0)
    within = cast(KEY, minimum(maximum(ids - (loss.first_class + line.start), -1), line.length))
    first, last = 0, line.steps
    if ALONG and WIDTH == 1 and not (SOFT or SMOOTHED):
        position = loss.ids[line.home] - loss.first_class - line.start
        first, last = (position // ROWS, position // ROWS + 1) if 0 <= position < line.length else (0, 0)
    return within, (ids != loss.ignore_index) | SOFT, first, last


@jitted
def _mass(target: Strip, within: Vector, line: Line, step: int, loss: Loss) -> Vector:
    mass = read(target, line, step, 0) if SOFT else cast(REAL, offsets(step) == within)
    if SMOOTHED:
        mass = mass * loss.own_share + loss.even_share
    if present(loss.weight):
        mass *= load_stretched(REAL, ROW, loss.weight + line.start + step * ROWS, line.length - step * ROWS, 0)
    if ALONG:
        return select(lane_is_inside(line, step) & (lane_numbers(KEY) < ROWS * WIDTH), mass, 0.0)
    return mass


@jitted
def _summarise(line: Line, logits: Strip, target: Strip, out: Strip, loss: Loss) -> State:
    within, counts, first, last = _targets(line, loss)
    total, gap = cast(REAL, 0), cast(REAL, 0)
    if not any_lane(counts):
        return total, total, total, total
    peak, rest = summarise_exponentials(line, logits, target, out, loss)
    shift = shift_of(peak)
    for start in range(first, last, RUN):
        run_total, run_gap = cast(REAL, 0), cast(REAL, 0)
        for step in range(start, start + RUN if start + RUN < last else last):
            look_ahead(target, line, step)
            mass = _mass(target, within, line, step, loss)
            run_total += mass
            run_gap += select(mass == 0, 0.0, mass * (shift - capped(read(logits, line, step, 0), loss)))
        total, gap = total + run_total, gap + run_gap
    return peak, rest, select(counts, across(operator.add, total), 0.0), select(counts, across(operator.add, gap), 0.0)


@jitted
def merge_losses(a: State, b: State, loss: Loss) -> State:
    peak, rest = merge_exponentials(a, b, loss)
    a_rise = select(a[2] == 0, 0.0, a[2] * (shift_of(peak) - shift_of(a[0])))
    b_rise = select(b[2] == 0, 0.0, b[2] * (shift_of(peak) - shift_of(b[0])))
    return peak, rest, a[2] + b[2], a[3] + b[3] + a_rise + b_rise


@jitted
def _finish(state: State, line: Line, loss: Loss) -> None:
    for field in range(STATE_FIELDS):
        put(loss.state + field * loss.rows, line, state[field])


@jitted
def _recall(line: Line, _: Strip, __: Strip, ___: Strip, gradient: Gradient) -> State:
    """Returns the finished state, whose last field is now the pull of the z-loss."""
    table, rows = gradient.loss.state, gradient.loss.rows
    peak, rest = per_line(REAL, table, line, 0), per_line(REAL, table + rows, line, 0)
    return peak, rest, per_line(REAL, table + 2 * rows, line, 0), per_line(REAL, table + 3 * rows, line, 0)


@jitted
def _emit(state: State, line: Line, logits: Strip, target: Strip, out: Strip, gradient: Gradient) -> None:
    loss = gradient.loss
    peak, rest, total, z_pull = state
    within, counts, first, last = _targets(line, loss)
    factor = per_line(REAL, gradient.sample_weight, line, 1)
    counts &= factor != 0
    if gradient.is_mean:
        denominator = loss.state[STATE_FIELDS * loss.rows]
        counts &= denominator != 0
        factor /= denominator
    factor *= (
        per_line(REAL, gradient.upstream, line, 0) if gradient.upstream_per_row else cast(REAL, gradient.upstream[0])
    )
    factor *= loss.softcap * loss.cap_scale if CAPPED else loss.scale
    # A row with no pull may hold anything.
    pulls = counts & (total + z_pull != 0)
    rest = select(pulls, poisoned(rest, peak), 0.0)
    shift, inverse = shift_of(peak), 1.0 / (rest + 1)
    pull = (total + z_pull) * inverse
    if not any_lane(counts):
        for step in range(line.steps):
            write(out, line, step, cast(REAL, 0))
        return
    for step in range(line.steps):
        look_ahead(logits, line, step)
        look_ahead(out, line, step)
        logit = capped(read(logits, line, step, 0), loss)
        slope = select(pulls, exp(logit - shift, loss.scale) * pull, 0.0)
        if first <= step < last:
            look_ahead(target, line, step)
            mass = _mass(target, within, line, step, loss)
            # At the peak, `pull - mass` would cancel.
            slope = select(logit == shift, (total - mass + z_pull - mass * rest) * inverse, slope - mass)
            slope = select(counts & (logit != -INF), slope, 0.0)
        if CAPPED:
            bend = logit * (1 / loss.softcap)
            write(out, line, step, select(slope == 0, 0.0, slope * factor * (1.0 - bend) * (1.0 + bend)))
        else:
            write(out, line, step, select(slope == 0, 0.0, slope * factor))


@functools.cache
def operations(soft: bool, smoothed: bool, capped: bool) -> tuple[Operation, Operation]:
    """Returns the operations that summarise the rows, and that write their gradient."""
    settings = {"SOFT": soft, "SMOOTHED": smoothed, "CAPPED": capped, "MASKED": False, "KEEPS": False, "FOR_LOG": True}
    state = ("REAL",) * STATE_FIELDS
    forward = Operation(state, _summarise, merge_losses, None, _finish, settings=settings)
    return forward, Operation(state, _recall, None, _emit, settings=settings)
