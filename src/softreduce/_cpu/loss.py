"""Cross-entropy: summarise each row, turn the summaries into losses, and write the gradient."""

import math
import operator
from typing import Any

import numpy as np

from .. import _errors
from .._shapes import ceil_div, row_shape
from .._types import Array, LossOptions, Partition, Shard
from . import memory
from .compiler import jitted
from .elementary import INF, log1p
from .exponentials import poisoned
from .kernel import Kernel
from .loss_lines import STATE_FIELDS, Gradient, Loss, finished, merge_losses, operations
from .operation import STATE
from .pointers import Pointer, load, load_state, present, scratch, store, store_state
from .rows import load_rows
from .settings import LANES, LONG, REAL, ROW, WIDE, register_lanes, vector_settings
from .sweep import sweep
from .vectors import cast, fold, lane_numbers, select

_ROWS_PER_TASK = 2**12
_REDUCTIONS = {"none": 0, "sum": 1, "mean": 2}
_ONE = {4: np.ones(1, np.float32), 8: np.ones(1)}


@jitted
def _conclude(totals: Pointer, tasks: int, reduction: int, result: Pointer, denominator: Pointer) -> None:
    for task in range(1, tasks):
        for field in range(3):
            totals[field] += totals[3 * task + field]
    denominator[0] = totals[1]
    if reduction == 1:
        result[0] = totals[0]
    elif reduction == 2:
        result[0] = totals[0] / totals[1] if totals[1] != 0 else 0.0


@Kernel
def _conclude_tasks(
    _: int, totals: Pointer, tasks: int, reduction: int, result: Pointer, state: Pointer, rows: int
) -> None:
    _conclude(totals, tasks, reduction, result, state + STATE_FIELDS * rows)


@Kernel
def _row_losses(
    task: int,
    summaries: Pointer,
    parts: int,
    loss: Loss,
    sample_weight: Pointer,
    classes: int,
    z_loss: float,
    needs_mass: int,
    reduction: int,
    result: Pointer,
    totals: Pointer,
) -> None:
    """Writes each row's loss and finished state, and the task's total loss, denominator and number of bad ids."""
    rows, start = loss.rows, task * _ROWS_PER_TASK
    total, denominator, bad = cast(WIDE, 0), cast(WIDE, 0), cast(WIDE, 0)
    safe_ids = scratch(LONG)
    for row in range(start, start + _ROWS_PER_TASK if start + _ROWS_PER_TASK < rows else rows, LANES):
        count = rows - row if rows - row < LANES else LANES
        state = load_state(STATE, summaries + row, rows, count)
        for part in range(1, parts):
            state = merge_losses(
                state, load_state(STATE, summaries + part * STATE_FIELDS * rows + row, rows, count), loss
            )
        peak, rest, mass, gap = state
        if present(loss.ids):
            ids = load(LONG, loss.ids + row, count, loss.ignore_index)
            counts, valid = ids != loss.ignore_index, (ids >= 0) & (ids < classes)
            bad += cast(WIDE, counts & ~valid)
            share = cast(REAL, counts)
            if present(loss.weight) and classes > 0:
                store(safe_ids, select(valid, ids, 0))
                share = select(counts, load_rows(REAL, ROW, loss.weight, 1, safe_ids, LANES), 0.0)
        else:
            share = cast(REAL, (mass != 0) if needs_mass else (lane_numbers(LONG) < count))
        factor = load(REAL, sample_weight + row, count, 1)
        log_mass = poisoned(log1p(rest), peak)
        value, z_pull = select(mass == 0, 0.0, mass * log_mass) + gap * loss.scale, cast(REAL, 0)
        if z_loss != 0:
            logsumexp = select(share == 0, 0.0, peak * loss.scale + log_mass)
            z_pull = share * logsumexp * (2 * z_loss)
            value += z_pull * logsumexp * 0.5
        value = select(factor == 0, 0.0, value * factor)
        store_state(loss.state + row, rows, finished(state, select(peak == -INF, 0.0, z_pull), loss), count)
        if reduction == 0:
            store(result + row, value, count)
        total, denominator = total + cast(WIDE, value), denominator + cast(WIDE, share * factor)
    store(totals + 3 * task, fold(operator.add, total, ROW), 1)
    store(totals + 3 * task + 1, fold(operator.add, denominator, ROW), 1)
    store(totals + 3 * task + 2, fold(operator.add, bad, ROW), 1)
    if rows <= _ROWS_PER_TASK:
        _conclude(totals, 1, reduction, result, loss.state + STATE_FIELDS * rows)


def _row_kernel(format: str) -> Kernel:
    vectors = vector_settings(format, register_lanes(format), 1)
    return _row_losses.bind(**vectors, STATE=(vectors["REAL"],) * STATE_FIELDS)


_ROW_KERNELS = {4: _row_kernel("float32"), 8: _row_kernel("float64")}


def _arguments(
    state: Array, rows: int, ids: Array, weight: Array, options: LossOptions, first: int, classes: int
) -> Loss:
    ignore_index, smoothing, scale, softcap, _ = options
    ids, weight = memory.contiguous(ids), memory.contiguous(weight)
    scales = (1.0, softcap, scale / softcap) if softcap else (scale, 0.0, 0.0)
    shares = (int(ids is not None and 1 - smoothing == 1), 1 - smoothing, smoothing / (classes or 1))
    return Loss(state, rows, ids, weight, first, ignore_index, *shares, *scales)


def _real(logits: Array) -> str | None:
    return "float32" if logits.itemsize == 2 else None


def _summarise(loss: Loss, logits: Array, target: Array, groups: Partition | None, axis: int) -> None:
    soft = loss.ids is None
    operation = operations(soft, loss.own_share != 1, loss.softcap != 0)[0]
    sweep(operation, logits, target if soft else None, None, groups, axis, loss)


def _finish(
    loss: Loss,
    summaries: Array,
    parts: int,
    sample_weight: Array,
    shape: tuple[int, ...],
    classes: int,
    z_loss: float,
    needs_mass: bool,
    reduction: str,
) -> Array:
    state, rows, code = loss.state, loss.rows, _REDUCTIONS[reduction]
    result = memory.empty(state, () if code else shape)
    tasks = ceil_div(rows, _ROWS_PER_TASK) or 1
    totals = np.empty(3 * tasks)
    arguments = (summaries, parts, loss, memory.contiguous(sample_weight), classes, z_loss, int(needs_mass), code)
    _ROW_KERNELS[state.itemsize](tasks, 4 * rows, state, *arguments, result, totals)
    if tasks > 1:
        _conclude_tasks(1, 0, state, totals, tasks, code, result, state, rows)
    if totals[2]:
        _errors.check_range(memory.as_array(loss.ids), classes, "target", loss.ignore_index)
    return result


def cross_entropy(
    logits: Array,
    target: Array,
    weight: Array,
    sample_weight: Array,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Array, Array]:
    """Returns the loss, and the state for `cross_entropy_backward`, whose last entry is the mean's denominator.

    The target is class ids, or has the shape of the logits. Groups come with 1-D logits and such a target.
    """
    shape, classes = row_shape(logits.shape, axis, groups), logits.shape[axis]
    rows = math.prod(shape)
    state = memory.empty(logits, (STATE_FIELDS * rows + 1,), _real(logits))
    loss = _arguments(state, rows, None if target.ndim == logits.ndim else target, weight, options, 0, classes)
    _summarise(loss, logits, target, groups, axis)
    return _finish(loss, state, 1, sample_weight, shape, classes, options.z_loss, groups is not None, reduction), state


def cross_entropy_backward(
    grad: Array,
    state: Array,
    logits: Array,
    target: Array,
    weight: Array,
    sample_weight: Array,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    shard: Shard | None = None,
    out: Array = None,
) -> Array:
    """Returns the gradient of the logits, in the contiguous `out` if given, which may be the logits themselves."""
    soft = target.ndim == logits.ndim
    first, classes = shard or (0, logits.shape[axis])
    if shard and weight is not None:
        weight = weight[first : first + logits.shape[axis]]
    loss = _arguments(state, state.shape[0] // STATE_FIELDS, None if soft else target, weight, options, first, classes)
    flags = (int(reduction == "none"), int(reduction == "mean"))
    gradient = Gradient(loss, memory.contiguous(sample_weight), memory.contiguous(grad), *flags)
    out = memory.empty(logits, logits.shape) if out is None else out
    operation = operations(soft, loss.own_share != 1, loss.softcap != 0)[1]
    sweep(operation, logits, target if soft else None, out, groups, axis, gradient)
    return out


def cross_entropy_with_grad(logits: Array, *arguments: Any) -> tuple[Array, Array]:
    loss, state = cross_entropy(logits, *arguments)
    ones = np.ones(loss.shape, state.dtype) if loss.ndim else _ONE[state.itemsize]
    return loss, cross_entropy_backward(ones, state, logits, *arguments)


def loss_summary(logits: Array, target: Array, weight: Array, axis: int, options: LossOptions, shard: Shard) -> Array:
    """Returns `(STATE_FIELDS, rows)` numbers that stand for these classes of each row. `weight` has all classes."""
    rows = math.prod(row_shape(logits.shape, axis, None))
    summary = memory.empty(logits, (STATE_FIELDS, rows), _real(logits))
    if weight is not None:
        weight = weight[shard.first : shard.first + logits.shape[axis]]
    loss = _arguments(summary, rows, None if target.ndim == logits.ndim else target, weight, options, *shard)
    _summarise(loss, logits, target, None, axis)
    return summary


def loss_from_summaries(
    summaries: Array,
    ids: Array,
    weight: Array,
    sample_weight: Array,
    classes: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Array, Array]:
    """Returns what `cross_entropy` does, with flat rows, from the stacked `loss_summary` of all shards.

    `ids` is None for a target of probabilities.
    """
    parts, _, rows = summaries.shape
    state = memory.empty(summaries, (STATE_FIELDS * rows + 1,))
    loss = _arguments(state, rows, ids, weight, options, 0, classes)
    summaries = memory.contiguous(summaries)
    return _finish(loss, summaries, parts, sample_weight, (rows,), classes, options.z_loss, False, reduction), state
