"""Cross-entropy along a line of logits.

With `q` the weighted, smoothed target, a row's loss is `sum(q) * log(1 + rest) + sum(q * (peak - logits))`. So its
state is that of a logsumexp, with the two sums: `(peak, rest, mass, gap)`.
"""

import functools
import operator
from typing import NamedTuple

from .._program import RECORD_FIELDS as STATE_FIELDS
from .compiler import jitted, setting
from .elementary import INF, exp
from .exponentials import CAPPED, capped, merge_exponentials, poisoned, shift_of, summarise_exponentials
from .lines import RUN, Line, Strip, across, lane_is_inside, look_ahead, offsets, per_line, per_row, put, read, write
from .operation import Operation
from .pointers import Pointer, present
from .settings import ALONG, KEY, LONG, REAL, ROWS, STACK, WIDTH
from .vectors import State, Vector, any_lane, cast, lane_numbers, maximum, minimum, select

SOFT = setting("SOFT")  # The second operand holds the target; otherwise `Loss.ids` does.
SMOOTHED = setting("SMOOTHED")
ONE_HOT = setting("ONE_HOT")  # Neither of them.


class Loss(NamedTuple):
    state: Pointer  # `(STATE_FIELDS, rows)`, then the mean's denominator.
    rows: int
    ids: Pointer
    weight: Pointer  # Of the classes at hand.
    first_class: int
    ignore_index: int
    is_one_hot: int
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
def _targets(line: Line, loss: Loss) -> tuple[Vector, Vector]:
    """Returns each lane's class within the line, and whether it counts."""
    ids = per_line(LONG, loss.ids, line, loss.ignore_index)
    within = cast(KEY, minimum(maximum(ids - (loss.first_class + line.start), -1), line.length))
    return within, (ids != loss.ignore_index) | SOFT


@jitted
def _mass(target: Strip, within: Vector, line: Line, step: int, loss: Loss) -> Vector:
    mass = read(target, line, step, 0) if SOFT else cast(REAL, offsets(step) == within)
    if SMOOTHED:
        mass = mass * loss.own_share + loss.even_share
    if present(loss.weight):
        mass *= per_row(loss.weight, line, step)
    if ALONG:
        return select(lane_is_inside(line, step) & (lane_numbers(KEY) < STACK * ROWS * WIDTH), mass, 0.0)
    return mass


@jitted
def _gap(mass: Vector, logit: Vector, shift: Vector, loss: Loss) -> Vector:
    return select(mass == 0, 0.0, mass * (shift - capped(logit, loss)))


@jitted
def _one_hot(line: Line, logits: Strip, loss: Loss) -> tuple[Vector, Vector]:
    """Returns the weight and logit of each line's class, which spares a pass where a vector holds few lines."""
    mass, logit = cast(REAL, 0), cast(REAL, 0)
    for k in range(STACK):
        own = k if k < line.columns else 0
        row = loss.ids[line.home + own] - loss.first_class
        if line.start <= row < line.start + line.length:
            lanes = lane_numbers(KEY) // ROWS == k
            mass = select(lanes, loss.weight[row] if present(loss.weight) else 1, mass)
            logit = select(lanes, logits.data[own * logits.stride + row], logit)
    return mass, logit


@jitted
def _summarise(line: Line, logits: Strip, target: Strip, out: Strip, loss: Loss) -> State:
    within, counts = _targets(line, loss)
    total, gap = cast(REAL, 0), cast(REAL, 0)
    if not any_lane(counts):
        return total, total, total, total
    peak, rest = summarise_exponentials(line, logits, target, out, loss)
    shift = shift_of(peak)
    if ONE_HOT and ALONG and WIDTH == 1:
        total, logit = _one_hot(line, logits, loss)
        gap = _gap(total, logit, shift, loss)
    else:
        for start in range(0, line.steps, RUN):
            run_total, run_gap = cast(REAL, 0), cast(REAL, 0)
            for step in range(start, start + RUN if start + RUN < line.steps else line.steps):
                look_ahead(target, line, step)
                mass = _mass(target, within, line, step, loss)
                run_total += mass
                run_gap += _gap(mass, read(logits, line, step, 0), shift, loss)
            total, gap = total + run_total, gap + run_gap
        total, gap = across(operator.add, total), across(operator.add, gap)
    return peak, rest, select(counts, total, 0.0), select(counts, gap, 0.0)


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
    """Returns the state as `finished` left it."""
    table, rows = gradient.loss.state, gradient.loss.rows
    peak, rest = per_line(REAL, table, line, 0), per_line(REAL, table + rows, line, 0)
    return peak, rest, per_line(REAL, table + 2 * rows, line, 0), per_line(REAL, table + 3 * rows, line, 0)


@jitted
def _slope_at_peak(mass: Vector, total: Vector, z_pull: Vector, rest: Vector) -> Vector:
    """`(total + z_pull) * probability - mass` would cancel there."""
    return (total - mass + z_pull - mass * rest) * (1.0 / (rest + 1))


@jitted
def finished(state: State, z_pull: Vector, loss: Loss) -> State:
    """Returns the state for the gradient, with the pull of the z-loss in place of the gap.

    A one-hot row has the two pulls' sum in place of its mass, and then the slope at its class.
    """
    peak, rest, mass, gap = state
    # A row with no pull may hold anything.
    rest = select(mass + z_pull != 0, poisoned(rest, peak), 0.0)
    if not loss.is_one_hot:
        return peak, rest, mass, z_pull
    slope = (mass + z_pull) * exp(-gap / mass, loss.scale) / (rest + 1) - mass
    slope = select(gap == 0, _slope_at_peak(mass, mass, z_pull, rest), select(gap == INF, 0.0 * rest, slope))
    return peak, rest, mass + z_pull, slope


@jitted
def _emit(state: State, line: Line, logits: Strip, target: Strip, out: Strip, gradient: Gradient) -> None:
    loss = gradient.loss
    peak, rest, total, last = state
    within, counts = _targets(line, loss)
    factor = per_line(REAL, gradient.sample_weight, line, 1)
    counts &= factor != 0
    lift = 1.0
    if gradient.is_mean:
        denominator = loss.state[STATE_FIELDS * loss.rows]
        counts &= denominator != 0
        # The inverse of a tiny denominator would overflow, so the masses that it divides take part of it.
        lift = 2.0**64 if -1e-20 < denominator < 1e-20 else 1.0
        factor /= denominator * lift
        total, last = total * lift, last * lift
    factor *= (
        per_line(REAL, gradient.upstream, line, 0) if gradient.upstream_per_row else cast(REAL, gradient.upstream[0])
    )
    factor *= loss.softcap * loss.cap_scale if CAPPED else loss.scale
    pull = total if ONE_HOT else total + last
    pulls, shift = counts & (pull != 0), shift_of(peak)
    pull, at_class = pull / (rest + 1), select(counts, last * factor, 0.0)
    if not any_lane(counts):
        for step in range(line.steps):
            write(out, line, step, cast(REAL, 0))
        return
    for step in range(line.steps):
        look_ahead(logits, line, step)
        look_ahead(out, line, step)
        logit = capped(read(logits, line, step, 0), loss)
        power = exp(logit - shift, loss.scale)
        if ONE_HOT:
            slope = select(offsets(step) == within, at_class, select(pulls, power * (pull * factor), 0.0))
        else:
            look_ahead(target, line, step)
            mass = _mass(target, within, line, step, loss) * lift
            slope = select(pulls, power * pull, 0.0) - mass
            slope = select(logit == shift, _slope_at_peak(mass, total, last, rest), slope)
            slope = select(counts & (logit != -INF), slope * factor, 0.0)
        if CAPPED:
            bend = logit * (1 / loss.softcap)
            slope = select(slope == 0, 0.0, slope * (1.0 - bend) * (1.0 + bend))
        write(out, line, step, slope)


@functools.cache
def operations(soft: bool, smoothed: bool, capped: bool) -> tuple[Operation, Operation]:
    """Returns the operations that summarise the rows, and that write their gradient."""
    settings = {"SOFT": soft, "SMOOTHED": smoothed, "CAPPED": capped, "MASKED": False, "KEEPS": False, "FOR_LOG": True}
    settings["ONE_HOT"] = not (soft or smoothed)
    state = ("REAL",) * STATE_FIELDS
    forward = Operation(state, _summarise, merge_losses, None, _finish, settings=settings)
    return forward, Operation(state, _recall, None, _emit, settings=settings)
