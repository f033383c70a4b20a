"""Plans a sweep from shapes and strides alone: the direction of its vectors, and its tasks."""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from ..._shapes import ceil_div, merge_axes
from ..runtime.kernel import TASK_WORK
from ..simd.widths import MOST_REGISTERS, fits_along, lanes_across, register_lanes, rows_in
from .pieces import LINE_COST, NO_LIMIT

RUN = 64  # Steps that one partial sum may take; two such levels keep float32 sums within the contract.
STAGED_ROWS = 64  # Vectors of a line that fit in scratch memory.
_LONGEST_STACKED = 512  # Rows that fit the first-level cache several at a time.
_FEW_LINES = 4  # Fewer are cut sooner, to give all threads work.

Direction = Literal["transposed", "stacked", "along", "across"]
Strides = tuple[int, ...] | None


class Tile(NamedTuple):
    """What a vector holds. This is all of a layout that is compiled into a kernel.

    | Direction | A vector holds |
    |---|---|
    | transposed | One element of each of many short rows |
    | stacked | A register's worth of each of several rows |
    | along | Consecutive rows of one line, each of `width` elements |
    | across | Part of one row |
    """

    direction: Direction
    lanes: int
    width: int = 1
    is_short: bool = False  # No line has more than `STAGED_ROWS` rows.
    narrow: int = 0  # The length of transposed rows, if it is below 4.
    is_grouped: bool = False
    order: str | None = None  # The format of the order through which a group's rows are found.


class Geometry(NamedTuple):
    """The data as `(leading axes..., batch, length, inner)`, and how tasks divide it."""

    batch: int
    length: int
    inner: int
    size: int  # Rows of the tables that have one for each line.
    leading_axes: int
    batch_span: int
    batch_tasks: int
    column_span: int
    column_tasks: int


class Layout(NamedTuple):
    tile: Tile
    geometry: Geometry
    leading: np.ndarray  # The length and each operand's stride of each leading axis, innermost first.
    strides: list[tuple[int, int]]  # Each operand's, along the batch and along the axis.
    copies: list[bool]  # Whether each operand must be made contiguous first.
    outer: int
    tasks: int  # For each part of the axis.
    task_rows: int  # Rows of the axis that make one part.
    longest: int  # Longer lines are cut
    piece: int  # into pieces of this length.
    capacity: int  # The most lanes that the steps along one line or piece have together.


def choose_direction(format: str, length: int, inner: int, batch: int, is_grouped: bool, stacks: bool) -> Direction:
    lanes, are_plain_rows = register_lanes(format), not is_grouped and inner == 1 and length > 0
    if are_plain_rows and length <= 3 * lanes and batch >= lanes:
        return "transposed"
    if are_plain_rows and stacks and length <= _LONGEST_STACKED and batch >= MOST_REGISTERS:
        return "stacked"
    return "along" if fits_along(format, inner) else "across"


@functools.lru_cache(maxsize=256)
def plan_layout(
    format: str,
    shape: tuple[int, ...],
    axis: int,
    operands: tuple[Strides, ...],
    *,
    size: int | None = None,
    order: str | None = None,
    stacks: bool = False,
    merges: bool = False,
) -> Layout:
    """Plans for operands with the given strides, in `size` groups or as whole axes.

    Args:
        stacks: Whether short rows should run several at a time. That hides latency, but slows a light pass.
        merges: The lines are those of partial results, which are few and are summed in float64, so none is cut.
    """
    length, inner, outer = shape[axis], math.prod(shape[axis + 1 :]), math.prod(shape[:axis])
    dense = tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))
    first_dense = axis if fits_along(format, inner) else axis + 1
    copies = [each is not None and not _is_dense_from(first_dense, shape, each, dense) for each in operands]
    strides = [dense if each is None or copy else each for each, copy in zip(operands, copies, strict=True)]
    (batch, *batch_strides), *leading = merge_axes(shape[:axis], *strides)

    is_grouped, typical = size is not None, length // (size or 1)
    direction = choose_direction(format, length, inner, batch, is_grouped, stacks)
    lanes, rows, lines_together = register_lanes(format), 1, 1
    if direction == "transposed":
        lines_together = lanes
    elif direction == "stacked":
        lanes, rows, lines_together = lanes * MOST_REGISTERS, lanes, MOST_REGISTERS
    elif direction == "along":
        while (
            not (order or merges) and lanes < register_lanes(format) * MOST_REGISTERS and typical * inner >= 12 * lanes
        ):
            lanes *= 2
        rows = rows_in(lanes, inner)
    elif not merges:
        lanes = lanes_across(format, inner)
    # Across a long axis, the passes over one strip of columns would each come from memory.
    is_short = direction == "transposed" or (
        direction == "across" and not (is_grouped or merges) and not STAGED_ROWS < length <= RUN * RUN
    )
    longest, piece = (STAGED_ROWS, STAGED_ROWS) if is_short else (RUN * RUN * rows, 4 * RUN * rows)
    if not is_grouped and outer * ceil_div(inner, lanes) < _FEW_LINES:
        longest = min(longest, 2 * piece)
    if merges:
        longest = NO_LIMIT

    columns = ceil_div(inner, lanes) * lanes
    if not is_grouped or typical > longest:
        columns = min(columns, lanes * ceil_div(TASK_WORK, lanes * min(max(length, 1), piece)))
    batch_span = max(1, TASK_WORK // ((length + LINE_COST * (size or 0) + 1) * inner))
    batch_span = ceil_div(batch_span, lines_together) * lines_together
    batch_tasks, column_tasks = ceil_div(batch, batch_span), ceil_div(inner, columns)
    tile = Tile(
        direction,
        lanes,
        width=inner if direction == "along" else 1,
        is_short=is_short,
        narrow=length if direction == "transposed" and length < 4 else 0,
        is_grouped=is_grouped,
        order=order,
    )
    spans = (batch_span, batch_tasks, columns, column_tasks)
    return Layout(
        tile,
        Geometry(batch, length, inner, 1 if size is None else size, len(leading), *spans),
        leading=np.array(leading, np.int64),
        strides=[(step, each[axis]) for step, each in zip(batch_strides, strides, strict=True)],
        copies=copies,
        outer=outer,
        tasks=outer // batch * batch_tasks * column_tasks,
        task_rows=ceil_div(TASK_WORK, min(columns, inner)),
        longest=longest,
        piece=piece,
        capacity=lanes * (min(length, max(longest, piece)) // rows + 1),
    )


def _is_dense_from(first: int, shape: tuple[int, ...], strides: tuple[int, ...], dense: tuple[int, ...]) -> bool:
    return bool(strides) and all(shape[k] == 1 or strides[k] == dense[k] for k in range(first, len(shape)))
