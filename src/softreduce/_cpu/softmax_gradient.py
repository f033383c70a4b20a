"""The gradients of softmax and log-softmax, from their outputs. Absent entries neither give nor get any."""

import operator

import numpy as np

from .._shapes import resized
from .._types import Array, Partition
from . import memory, reducers
from .compiler import jitted
from .elementary import INF, exp
from .lines import RUN, Line, Strip, across, look_ahead, put, read, write
from .operation import Operation
from .settings import REAL, WIDE, computed_as
from .softmax import LOG, OUTPUT, Extras
from .stream import spread, stream, suits
from .sweep import sweep
from .vectors import State, Vector, cast, select


@jitted
def _pull(y: Vector, grad: Vector) -> Vector:
    if LOG:
        return select(y == -INF, 0.0, grad)
    return select(y == 0, 0.0, y * grad)


@jitted
def _of_softmax(y: Vector, grad: Vector, total: Vector, _: Vector, scale: float) -> Vector:
    return select(y == 0, 0.0, (grad - total) * y * scale)


@jitted
def _of_log_softmax(y: Vector, grad: Vector, total: Vector, _: Vector, scale: float) -> Vector:
    return select(y == -INF, 0.0, (grad - exp(y, 1.0) * total) * scale)


@jitted
def _summarise(line: Line, y: Strip, grad: Strip, out: Strip, _: Extras) -> State:
    total = cast(REAL, 0)
    for first in range(0, line.steps, RUN):
        run = cast(REAL, 0)
        for step in range(first, first + RUN if first + RUN < line.steps else line.steps):
            look_ahead(y, line, step)
            look_ahead(grad, line, step)
            look_ahead(out, line, step)
            run += _pull(read(y, line, step, 0), read(grad, line, step, 0))
        total += run
    return (across(operator.add, total),)


@jitted
def _emit(state: State, line: Line, y: Strip, grad: Strip, out: Strip, extras: Extras) -> None:
    for step in range(line.steps):
        write(
            out, line, step, OUTPUT(read(y, line, step, 0), read(grad, line, step, 0), state[0], state[0], extras.scale)
        )


@jitted
def _term(y: Vector, grad: Vector, _: Vector, __: Extras) -> State:
    return (cast(WIDE, _pull(y, cast(REAL, grad))),)


@jitted
def _finish(state: State, line: Line, extras: Extras) -> None:
    put(extras.result, line, state[0])


_FORMULAS = {False: _of_softmax, True: _of_log_softmax}
_SWEPT = {
    log: Operation(("REAL",), _summarise, reducers.add, _emit, settings={"LOG": log, "OUTPUT": formula}, stacks=False)
    for log, formula in _FORMULAS.items()
}
_STREAMED = {
    log: reducers.reducer(("WIDE",), reducers.zero, _term, reducers.add, _finish, LOG=log) for log in _FORMULAS
}


def softmax_backward(grad: Array, y: Array, groups: Partition | None, axis: int, scale: float, log: bool) -> Array:
    out = memory.empty(y, y.shape)
    if groups is not None and suits(y, groups, axis):
        totals = np.empty(resized(y.shape, axis, groups.size), computed_as(memory.FORMATS[y.dtype]))
        grad = memory.contiguous(grad)
        stream(_STREAMED[log], y, groups, axis, Extras(scale, None, totals), grad)
        spread(_FORMULAS[log], out, y, grad, totals, None, groups, axis, scale)
    else:
        sweep(_SWEPT[log], y, grad, out, groups, axis, Extras(scale))
    return out
