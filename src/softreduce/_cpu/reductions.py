"""Grouped reductions and gather, and their gradients."""

import numpy as np

from .._shapes import around, ceil_div, resized
from .._types import Array, Partition
from . import memory, products, reducers
from .compiler import jitted
from .kernel import TASK_WORK, Kernel
from .operation import Operation
from .partitions import plan_of
from .pointers import Pointer, load, store
from .reducers import Reduction
from .scatter import scatter, scatters
from .settings import LANES, REAL, WIDE, register_lanes, vector_settings
from .stream import spread, stream, suits
from .sweep import sweep
from .vectors import Vector, cast, select

_REDUCERS = {
    "sum": reducers.SUM,
    "mean": reducers.MEAN,
    "prod": reducers.PROD,
    "min": reducers.MIN,
    "max": reducers.MAX,
    "var": reducers.VAR,
    "std": reducers.STD,
}


def _run(operation: Operation, x: Array, groups: Partition, axis: int, extras: Reduction) -> None:
    if suits(x, groups, axis):
        stream(operation, x, groups, axis, extras)
    else:
        sweep(operation, x, None, None, groups, axis, extras)


def _means(x: Array, groups: Partition, axis: int) -> np.ndarray:
    means = np.empty(resized(x.shape, axis, groups.size))
    _run(reducers.MEAN, x, groups, axis, Reduction(means))
    return means


def reduce(x: Array, groups: Partition, axis: int, how: str, fill: float, ddof: float) -> Array:
    """Returns one of `_REDUCERS` for each group. Integers are int64, and have only "sum" and "prod"."""
    result = memory.empty(x, resized(x.shape, axis, groups.size))
    if how == "prod" and memory.FORMATS[x.dtype] != "int64":
        _run(products.VALUE, x, groups, axis, Reduction(result))
    elif not (scatters(x, groups, axis, how) and scatter(result, x, groups, axis, how, float(fill))):
        center = _means(x, groups, axis) if how in ("var", "std") else None
        _run(_REDUCERS[how], x, groups, axis, Reduction(result, float(fill), center, None, None, ddof))
    return result


def extreme(x: Array, groups: Partition, axis: int, largest: bool, fill: float) -> tuple[Array, Array]:
    """Returns each group's first maximum or minimum, and its position. Integers are int64."""
    shape, integers = resized(x.shape, axis, groups.size), memory.FORMATS[x.dtype] == "int64"
    values, positions = memory.empty(x, shape), memory.empty(x, shape, "int64")
    extras = Reduction(values, int(fill) if integers else float(fill), None, positions, None, groups.length)
    _run(reducers.EXTREME[largest, integers], x, groups, axis, extras)
    return values, positions


@jitted
def _copy(_: Vector, __: Vector, value: Vector, ___: Vector, ____: float) -> Vector:
    return value


def gather(values: Array, groups: Partition, axis: int) -> Array:
    """Returns the row of `values` that belongs to each row's group, for any dtype."""
    out = memory.empty(values, resized(values.shape, axis, groups.length))
    spread(_copy, memory.Raw(out), None, None, memory.Raw(memory.contiguous(values)), None, groups, axis)
    return out


@Kernel
def _share(task: int, grad: Pointer, counts: Pointer, out: Pointer, size: int, inner: int, span: int) -> None:
    spans = (size + span - 1) // span
    first = task % spans * span
    last = first + span if first + span < size else size
    grad, out = grad + task // spans * size * inner, out + task // spans * size * inner
    if inner == 1:
        for group in range(first, last, LANES):
            store(
                out + group,
                load(REAL, grad + group, last - group) / load(REAL, counts + group, last - group),
                last - group,
            )
        return
    for group in range(first, last):
        for at in range(group * inner, (group + 1) * inner, LANES):
            count = (group + 1) * inner - at
            store(out + at, load(REAL, grad + at, count) / counts[group], count)


_SHARE = {each: _share.bind(**vector_settings(each, register_lanes(each))) for each in ("float32", "float64")}


def mean_backward(grad: Array, groups: Partition, axis: int) -> Array:
    outer, inner = around(grad.shape, axis)
    shares, span = memory.empty(grad, grad.shape), ceil_div(TASK_WORK, inner or 1)
    arguments = (memory.contiguous(grad), plan_of(groups).counts(), shares, groups.size, inner, span)
    kernel = _SHARE["float64" if grad.itemsize == 8 else "float32"]
    kernel(outer * ceil_div(groups.size, span), outer * groups.size * inner, grad, *arguments)
    return gather(shares, groups, axis)


@Kernel
def _clear(task: int, out: Pointer, count: int, span: int) -> None:
    for at in range(task * span, (task + 1) * span if (task + 1) * span < count else count):
        out[at] = 0


@Kernel
def _place(
    task: int, grad: Pointer, positions: Pointer, out: Pointer, length: int, size: int, inner: int, span: int
) -> None:
    spans = (size + span - 1) // span
    outer, first = task // spans, task % spans * span
    for group in range(outer * size + first, outer * size + (first + span if first + span < size else size)):
        for column in range(inner):
            position = positions[group * inner + column]
            if 0 <= position < length:
                out[(outer * length + position) * inner + column] = grad[group * inner + column]


def extreme_backward(grad: Array, positions: Array, groups: Partition, axis: int) -> Array:
    """Returns zeros, with each group's gradient at the position of its extreme."""
    outer, inner = around(grad.shape, axis)
    out = memory.empty(grad, resized(grad.shape, axis, groups.length))
    count, span = outer * groups.length * inner, ceil_div(TASK_WORK, inner or 1)
    _clear(ceil_div(count, 8 * TASK_WORK), count // 4, grad, memory.Raw(out), count, 8 * TASK_WORK)
    tables = (memory.Raw(memory.contiguous(grad)), memory.contiguous(positions), memory.Raw(out))
    work = 4 * outer * groups.size * inner
    _place(outer * ceil_div(groups.size, span), work, grad, *tables, groups.length, groups.size, inner, span)
    return out


@jitted
def _scaled_deviation(x: Vector, _: Vector, slope: Vector, center: Vector, __: float) -> Vector:
    return select(slope == 0, 0.0, (cast(WIDE, x) - center) * slope)


def reduce_backward(grad: Array, x: Array, groups: Partition, axis: int, how: str, ddof: float) -> Array:
    """Returns the gradient of "prod", "var" or "std"."""
    out, grad = memory.empty(x, x.shape), memory.contiguous(grad)
    if how == "prod":
        sweep(products.GRADIENT, x, None, out, groups, axis, Reduction(None, upstream=grad))
        return out
    first, second = np.empty(grad.shape), np.empty(grad.shape)
    _run(_REDUCERS[how], x, groups, axis, Reduction(first, 0.0, _means(x, groups, axis), second, grad, ddof))
    spread(_scaled_deviation, out, x, None, first, second, groups, axis)
    return out
