"""Runs an operation over every line of the data: whole axes, or groups through their pointer.

A line that fits in cache is summarised and emitted at once. A longer one is cut into pieces, whose states are
merged before anything is emitted.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._shapes import ceil_div
from .._types import Array, Partition
from . import memory
from .compiler import setting
from .kernel import Kernel
from .layout import Geometry, Layout, plan_layout
from .lines import STAGED, Line, Strip
from .merging import merge_pieces
from .operation import EMIT, EMITS, FINISH, STATE, SUMMARISE, Operation
from .partitions import plan_of
from .pieces import Pieces, cut_axis, first_piece, whole_groups
from .pointers import Pointer, load_state, scratch, store_state
from .rows import load_repeated_state
from .settings import ALONG, LANES, REAL, ROW, ROWS, STACK
from .staging import TRANSPOSED, stage, unstage

SAVES = setting("SAVES")  # The state goes to the table, for merging.
RESTORES = setting("RESTORES")  # The merged state comes from the table.


@Kernel
def _sweep(
    task: int,
    a: Pointer,
    b: Pointer,
    out: Pointer,
    shape: Geometry,
    leading: Pointer,
    pieces: Pieces,
    order: Pointer,
    owners: Pointer,
    table: Pointer,
    plane: int,
    extras: Any,
) -> None:
    left, task = task % shape.column_tasks * shape.column_span, task // shape.column_tasks
    part, task = task % pieces.tasks, task // pieces.tasks
    first_item, lead = task % shape.batch_tasks * shape.batch_span, task // shape.batch_tasks
    right = left + shape.column_span if left + shape.column_span < shape.inner else shape.inner
    last_item = first_item + shape.batch_span if first_item + shape.batch_span < shape.batch else shape.batch
    own_pieces = range(first_piece(pieces, part), first_piece(pieces, part + 1))
    first_outer = lead * shape.batch
    for axis in range(0, 3 * shape.leading_axes, 3):
        position, lead = lead % leading[axis], lead // leading[axis]
        a, b = a + position * leading[axis + 1], b + position * leading[axis + 2]
    batched, most_columns = TRANSPOSED or STACK > 1, STACK if STACK > 1 else LANES
    if STAGED:
        a_stage, b_stage, out_stage = scratch(REAL, a), scratch(REAL, b), scratch(REAL, out)

    for item in range(first_item, last_item, LANES if TRANSPOSED else STACK):
        outer = first_outer + item
        for piece in own_pieces:
            start = pieces.bounds[piece]
            length = pieces.bounds[piece + pieces.gap] - start
            if length > pieces.longest:
                pieces.skipped[0] = 1
                continue
            group = piece if pieces.gap == 1 and not (SAVES or RESTORES) else owners[piece]
            for column in range(0, 1) if ALONG or TRANSPOSED else range(left, right, LANES):
                columns = last_item - item if batched else shape.inner if ALONG else right - column
                columns = columns if columns < most_columns else most_columns
                home = (outer * shape.size + group) * shape.inner + column
                line = Line(start, length, (length + ROWS - 1) // ROWS, column, columns, home, order)
                slot = table + (outer * pieces.count + piece) * shape.inner + column
                a_rows = Strip(
                    a + item * shape.a_batch_stride + column, shape.a_batch_stride if batched else shape.a_stride
                )
                b_rows = Strip(
                    b + item * shape.b_batch_stride + column, shape.b_batch_stride if batched else shape.b_stride
                )
                out_rows = Strip(out + outer * shape.length * shape.inner + column, length if batched else shape.inner)
                if STAGED:
                    stage(a_stage, a_rows, line)
                    stage(b_stage, b_rows, line)
                    x, y, z = Strip(a_stage, LANES), Strip(b_stage, LANES), Strip(out_stage, LANES)
                else:
                    x, y, z = a_rows, b_rows, out_rows

                if not RESTORES:
                    state = SUMMARISE(line, x, y, z, extras)
                elif ALONG:
                    state = load_repeated_state(STATE, ROW, slot, plane)
                else:
                    state = load_state(STATE, slot, plane, columns)

                if SAVES:
                    store_state(slot, plane, state, columns)
                elif EMITS:
                    EMIT(state, line, x, y, z, extras)
                    if STAGED:
                        unstage(out_stage, out_rows, line)
                else:
                    FINISH(state, line, extras)


class _Plan(NamedTuple):
    layout: Layout
    pieces: Pieces  # Of a whole axis.
    whole: Kernel
    saving: Kernel
    restoring: Kernel


@functools.lru_cache(maxsize=1024)
def _plan(operation: Operation, format: str, *shapes: Any) -> _Plan:
    layout = plan_layout(format, operation.stacks, *shapes)
    whole = Pieces(np.array([0, layout.geometry.length], np.int64), 1, 1, 1, layout.longest)
    return _Plan(layout, whole, *_kernels(operation, layout.settings))


@functools.cache
def _kernels(operation: Operation, vectors: tuple[tuple[str, Any], ...]) -> tuple[Kernel, ...]:
    settings = operation.specialised(dict(vectors))
    stages = [(False, False), (True, False), (False, True)]
    return tuple(
        _sweep.bind(**settings | {"SAVES": saves, "RESTORES": restores, "FUSED": not (saves or restores)})
        for saves, restores in stages
    )


def sweep(
    operation: Operation, a: Array, b: Array, out: Array, groups: Partition | None, axis: int, extras: Any
) -> None:
    """Runs `operation` on `a` and the optional `b`, of one shape and any strides, and on the contiguous `out`."""
    segments = None if groups is None else plan_of(groups).segments()
    shape = a.shape
    if 0 in shape and (0 in shape[:axis] or 0 in shape[axis + 1 :]):
        return
    format, order = memory.FORMATS[a.dtype], segments and segments.order
    b_strides = None if b is None else memory.strides(b)
    plan = _plan(
        operation, format, shape, axis, memory.strides(a), b_strides, groups and groups.size, order is not None
    )
    layout = plan.layout
    geometry, longest = layout.geometry, layout.longest
    if layout.copies[0]:
        a = memory.contiguous(a)
    if layout.copies[1]:
        b = memory.contiguous(b)
    work = layout.outer * (geometry.length + geometry.size) * geometry.inner

    pieces = plan.pieces if segments is None else whole_groups(segments.ptr, geometry.length, layout.task_rows, longest)
    if segments or geometry.length <= longest:
        arguments = (a, b, out, geometry, layout.leading, pieces, order, None, None, 0, extras)
        plan.whole(layout.tasks * pieces.tasks, work, a, *arguments)
    if geometry.length <= longest or (segments and not pieces.skipped[0]):
        return
    cuts = cut_axis(geometry.length, layout.piece) if segments is None else segments.hubs(longest, layout.piece)

    def launch(kernel: Kernel, target: Array, table: Array) -> None:
        plane = 0 if table is None else table[0].size
        arguments = (a, b, target, geometry, layout.leading, pieces, order, owners, table, plane, extras)
        kernel(layout.tasks * pieces.tasks, work, a, *arguments)

    _, owners, firsts = cuts
    pieces = cuts.pieces(ceil_div(layout.task_rows, layout.piece))
    if operation.merge is None:
        launch(plan.whole, out, None)
        return
    table_format = operation.table_format(dict(layout.settings))
    table = np.empty((len(operation.state), layout.outer, pieces.count, geometry.inner), table_format)
    launch(plan.saving, None, table)
    merge_pieces(operation, format, table, firsts, owners, geometry.size, a, extras)
    if operation.emit:
        launch(plan.restoring, out, table)
