"""Chooses the tiles and stages for an operation from shapes alone, so that the bits are the same on every run."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._backends.torch.tensors import accumulator
from .._shapes import around, ceil_div, next_power_of_two
from .._types import Partition
from .partitions import plan_of
from .tiles import MERGE, ON_CHIP, RESTORE, SAVE, SPREAD, WHOLE, Geometry, sweep_tiles

TILE = 2**11  # Elements for four warps.
GROUPED_TILE = 2**9  # Smaller, since all groups of a tile take as many steps as its longest.
REGISTER_BYTES = 2**17  # Half a multiprocessor's registers may hold data.
ENOUGH_PROGRAMS = 256  # To fill a large device.
MOST_STEPS = 256  # Of a running float32 sum.


class Operation(NamedTuple):
    """Triton functions. `place` is a `Place`, and `arguments` a named tuple of the operation's own.

    Attributes:
        load: `(place, arguments) -> values`
        term: `(values, place, arguments) -> state` of each element; a state is a tuple of tiles.
        combine: `(state, arguments) -> state` merges along the last axis, which keeps length 1.
        start: The state of no elements.
        emit: `(state, values, place, arguments)` writes a result for each element. Otherwise,
        finish: `(state, place, arguments)` writes a result for each line.
        fields: The dtypes of the state, where they are not the data's accumulator.
        operands: How many values an element keeps in registers.
    """

    load: Any
    term: Any = None
    combine: Any = None
    start: tuple[Any, ...] = ()
    emit: Any = None
    finish: Any = None
    fields: tuple[torch.dtype | None, ...] = ()
    operands: int = 1


def launch(programs: int, *arguments: Any, **options: Any) -> None:
    sweep_tiles[(programs,)](*arguments, **options)


def sweep(operation: Operation, like: Tensor, shape: Any, axis: int, groups: Partition | None, arguments: Any) -> None:
    """Runs `operation` on data of `shape`, which has the dtype and device of `like`."""
    (outer, inner), length, size = around(shape, axis), shape[axis], 1 if groups is None else groups.size
    plan = groups and plan_of(groups)
    if outer * inner * size == 0:
        return
    real = accumulator(like.dtype) if like.is_floating_point() else like.dtype
    columns = min(next_power_of_two(inner), 64)
    blocks, whole_axis = ceil_div(inner, columns), next_power_of_two(length)

    def run(
        stage: Any, parts: int, rows: int, tile: int, piece: int = 0, segments: Any = (None,) * 3, table: Any = None
    ) -> None:
        lines = max(tile // (rows * columns), 1)
        geometry = Geometry(outer, length, inner, size, parts, piece, *segments)
        warps = min(max(lines * columns * rows // 512, 4 if tile > GROUPED_TILE else 2), 16 + 16 * (rows > 2**14))
        if programs := ceil_div(outer * parts, lines) * blocks:
            with torch.cuda.device(like.device if like.is_cuda else -1):
                launch(
                    programs,
                    geometry,
                    table,
                    arguments,
                    *operation[:6],
                    stage.value,
                    lines,
                    columns,
                    rows,
                    num_warps=warps,
                )

    if operation.combine is None:
        rows = min(whole_axis, TILE // columns)
        run(SPREAD, ceil_div(length, rows), rows, TILE, segments=(None, None, plan and plan.index))
        return
    long_rows = 2 * TILE // columns
    segments: Any = (None,) * 3
    if plan:
        segments = plan.segments
        rows = min(next_power_of_two(ceil_div(length, size) + 3), GROUPED_TILE // columns)
        piece = max(16 * rows, 256)
        run(WHOLE, size, rows, GROUPED_TILE, piece, segments)
        if length <= piece:
            return
    elif whole_axis * columns * real.itemsize * operation.operands <= REGISTER_BYTES:
        run(ON_CHIP, 1, whole_axis, TILE)
        return
    elif length <= long_rows * (MOST_STEPS if outer * blocks >= ENOUGH_PROGRAMS else 2):
        run(WHOLE, 1, long_rows, 2 * TILE, length)
        return
    else:
        piece = 2 * long_rows
    parts, rows = ceil_div(length, piece) * (2 if plan else 1), min(piece, long_rows)
    fields = operation.fields or (None,) * len(operation.start)
    table = tuple(like.new_empty((outer, parts, inner), dtype=each or real) for each in fields)
    run(SAVE, parts, rows, rows * columns, piece, segments, table)
    run(MERGE, parts, TILE // columns, TILE, piece, (segments[0], None, segments[2]), table)
    if operation.emit:
        run(RESTORE, parts, rows, rows * columns, piece, segments, table)
