"""Softmax, log-softmax and logsumexp, over whole axes or groups."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._shapes import resized
from .._types import Array, Partition
from . import memory, reducers
from .compiler import jitted, setting
from .elementary import INF, exp, log1p
from .exponentials import (
    FUSED,
    KEEPS,
    merge_exponentials,
    poisoned,
    read_masked,
    shift_of,
    summarise_exponentials,
)
from .lines import Line, Strip, per_line, put, read, write
from .operation import Operation
from .pointers import Pointer
from .settings import REAL, WIDE, computed_as
from .stream import spread, stream, suits
from .sweep import sweep
from .tameness import is_tame
from .vectors import State, Vector, cast, maximum, select

LOG = setting("LOG")
OUTPUT = setting("OUTPUT")  # One of the three formulas for an element below.
NORMALISES = setting("NORMALISES")  # A stream prepares for OUTPUT, and does not give the logsumexp.


class Extras(NamedTuple):
    """All tables have one row per group."""

    scale: float
    factor: Pointer = None  # Multiplies the probabilities.
    result: Pointer = None
    center: Pointer = None


@jitted
def _normaliser(state: State, line: Line, extras: Extras) -> Vector:
    peak, rest = state
    if LOG:
        return poisoned(log1p(rest), peak)
    return poisoned(per_line(REAL, extras.factor, line, 1) / (rest + 1), peak)


@jitted
def _log_probability(logit: Vector, _: Vector, log_mass: Vector, shift: Vector, scale: float) -> Vector:
    return (logit - shift) * scale - log_mass


@jitted
def _probability(logit: Vector, _: Vector, factor: Vector, shift: Vector, scale: float) -> Vector:
    return exp(logit - shift, scale) * factor


@jitted
def _share(logit: Vector, _: Vector, factor: Vector, shift: Vector, scale: float) -> Vector:
    """Like `_probability`, but 0 at an absent logit whatever the factor."""
    return select(logit == -INF, 0.0, exp(logit - shift, scale) * factor)


@jitted
def _emit(state: State, line: Line, x: Strip, mask: Strip, out: Strip, extras: Extras) -> None:
    shift, normaliser = shift_of(state[0]), _normaliser(state, line, extras)
    for step in range(line.steps):
        if KEEPS and FUSED:
            write(out, line, step, read(out, line, step, 0) * normaliser)
        else:
            logit = read_masked(x, mask, line, step)
            write(out, line, step, OUTPUT(logit, logit, normaliser, shift, extras.scale))


@jitted
def _finish_logsumexp(state: State, line: Line, extras: Extras) -> None:
    put(extras.result, line, state[0] + log1p(state[1]))


@functools.cache
def _swept(output: Any, masked: bool, keeps: bool) -> Operation:
    """Returns the operation that writes `output` for each element, or the logsumexp for None."""
    log = output is _log_probability
    settings = {"MASKED": masked, "CAPPED": False, "KEEPS": keeps, "OUTPUT": output}
    settings |= {"LOG": log, "FOR_LOG": log or output is None}
    emit = _emit if output else None
    return Operation(
        ("REAL", "REAL"), summarise_exponentials, merge_exponentials, emit, _finish_logsumexp, settings=settings
    )


@jitted
def _power(logit: Vector, peak: Vector, _: Vector, extras: Extras) -> State:
    return (cast(WIDE, exp(logit - shift_of(cast(REAL, peak)), extras.scale)),)


@jitted
def _power_or_tie(logit: Vector, peak: Vector, _: Vector, extras: Extras) -> State:
    shift = shift_of(cast(REAL, peak))
    return cast(WIDE, select(logit == shift, 0.0, exp(logit - shift, extras.scale))), cast(WIDE, logit == shift)


@jitted
def _finish_streamed(sums: State, line: Line, extras: Extras) -> None:
    rest = maximum(0.0, sums[-1] - 1)
    if LOG:
        rest += sums[0]
    state = per_line(REAL, extras.center, line, 0), cast(REAL, rest)
    if NORMALISES:
        put(extras.result, line, _normaliser(state, line, extras))
        put(extras.center, line, shift_of(state[0]))
    else:
        _finish_logsumexp(state, line, extras)


_STREAMED_MASS = reducers.reducer(
    ("WIDE",), reducers.zero, _power, reducers.add, _finish_streamed, LOG=False, NORMALISES=True
)
_STREAMED_LOGSUMEXP, _STREAMED_LOG_MASS = (
    reducers.reducer(
        ("WIDE", "WIDE"),
        reducers.two_zeros,
        _power_or_tie,
        reducers.add_two,
        _finish_streamed,
        LOG=True,
        NORMALISES=each,
    )
    for each in (False, True)
)


@jitted
def _unshifted_probability(logit: Vector, _: Vector, mass: Vector, __: Vector, scale: float) -> Vector:
    return exp(logit, scale) / select(mass == 0, 1.0, mass)


_UNSHIFTED_MASS = reducers.reducer(("WIDE",), reducers.zero, _power, reducers.add, reducers.keep)


def _table(x: Array, groups: Partition, axis: int) -> np.ndarray:
    return np.empty(resized(x.shape, axis, groups.size), computed_as(memory.FORMATS[x.dtype]))


def _peaks(x: Array, groups: Partition, axis: int) -> np.ndarray:
    peaks = _table(x, groups, axis)
    stream(reducers.MAX, x, groups, axis, reducers.Reduction(peaks, -INF))
    return peaks


def _normalise(
    output: Any,
    out: Array,
    x: Array,
    mask: Array,
    groups: Partition | None,
    axis: int,
    scale: float,
    factor: Array = None,
) -> Array:
    if groups is not None and suits(x, groups, axis):
        x = memory.contiguous(x)
        if output is _probability and is_tame(x, scale):  # Then the pass for the maxima is spared.
            masses = _table(x, groups, axis)
            stream(_UNSHIFTED_MASS, x, groups, axis, Extras(scale, None, masses))
            spread(_unshifted_probability, out, x, None, masses, None, groups, axis, scale)
            return out
        shifts, normalisers = _peaks(x, groups, axis), _table(x, groups, axis)
        operation = _STREAMED_LOG_MASS if output is _log_probability else _STREAMED_MASS
        stream(operation, x, groups, axis, Extras(scale, factor, normalisers, shifts))
        spread(output, out, x, None, normalisers, shifts, groups, axis, scale)
    else:
        # Half precision would round the kept values, and in short groups, loading them back stalls on their stores.
        keeps = output is _probability and x.itemsize > 2 and groups is None
        sweep(_swept(output, mask is not None, keeps), x, mask, out, groups, axis, Extras(scale, factor))
    return out


def softmax(x: Array, mask: Array, groups: Partition | None, axis: int, scale: float, log: bool) -> Array:
    """Returns the softmax or log-softmax of `x * scale`. A mask has the shape of `x`, and comes with no groups."""
    return _normalise(_log_probability if log else _probability, memory.empty(x, x.shape), x, mask, groups, axis, scale)


def softmax_into(out: Array, x: Array, mask: Array, axis: int, scale: float, log: bool) -> None:
    direct = out.dtype == x.dtype and memory.strides(out) is None
    if direct and memory.overlaps(out, x):
        direct = memory.address(out) == memory.address(x) and memory.strides(x) is None
    if direct:
        _normalise(_log_probability if log else _probability, out, x, mask, None, axis, scale)
    else:
        out[...] = softmax(x, mask, None, axis, scale, log)


def logsumexp(x: Array, mask: Array, groups: Partition | None, axis: int) -> Array:
    """Returns the logsumexp of each group, or of the axis, which stays with length 1."""
    result = memory.empty(x, resized(x.shape, axis, 1 if groups is None else groups.size))
    if groups is not None and suits(x, groups, axis):
        stream(_STREAMED_LOGSUMEXP, x, groups, axis, Extras(1.0, None, result, _peaks(x, groups, axis)))
    else:
        sweep(_swept(None, mask is not None, False), x, mask, None, groups, axis, Extras(1.0, None, result))
    return result


def logsumexp_backward(grad: Array, x: Array, mask: Array, groups: Partition | None, axis: int) -> Array:
    return _normalise(_share, memory.empty(x, x.shape), x, mask, groups, axis, 1.0, memory.contiguous(grad))
