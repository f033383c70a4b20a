"""Plans a sweep from shapes and strides alone: the direction of its vectors, and its tasks."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._shapes import ceil_div, merge_axes
from .kernel import TASK_WORK
from .lines import RUN
from .pieces import LINE_COST
from .pointers import SCRATCH_VECTORS
from .settings import MOST_REGISTERS, fits_along, lanes_across, register_lanes, vector_settings

_LONGEST_STACKED = 512  # Rows that fit the first-level cache several at a time.
_FEW_LINES = 4  # Fewer are cut sooner, to give all threads work.

Strides = tuple[int, ...] | None


class Geometry(NamedTuple):
    """The data as `(leading axes..., batch, length, inner)`, and how tasks divide it."""

    batch: int
    length: int
    inner: int
    size: int  # Groups along the axis.
    a_batch_stride: int
    a_stride: int
    b_batch_stride: int
    b_stride: int
    leading_axes: int
    batch_span: int
    batch_tasks: int
    column_span: int
    column_tasks: int


class Layout(NamedTuple):
    geometry: Geometry
    leading: np.ndarray  # The length and both strides of each leading axis, innermost first.
    outer: int
    tasks: int  # For each part of the axis.
    task_rows: int  # Rows of the axis that make one part.
    longest: int  # Longer lines are cut
    piece: int  # into pieces of this length.
    copies: tuple[bool, bool]  # Whether each operand must be made contiguous first.
    settings: tuple[tuple[str, Any], ...]


@functools.lru_cache(maxsize=1024)
def plan_layout(
    format: str,
    stacks: bool,
    shape: tuple[int, ...],
    axis: int,
    a: Strides,
    b: Strides,
    size: int | None,
    ordered: bool,
) -> Layout:
    """Plans for operands with the strides `a` and `b`, in `size` groups or as whole axes."""
    length, inner = shape[axis], math.prod(shape[axis + 1 :])
    along = fits_along(format, inner)
    dense = tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))
    copies = tuple(each is not None and not _usable(shape, each, dense, axis + (not along)) for each in (a, b))
    a, b = (dense if each is None or copy else each for each, copy in zip((a, b), copies, strict=True))
    (batch, a_batch, b_batch), *leading = merge_axes(shape[:axis], a, b)
    outer, typical = math.prod(shape[:axis]), length // (size or 1)

    lanes, stack = register_lanes(format), 1
    plain_rows = size is None and inner == 1 and length > 0
    transposed = plain_rows and length <= 3 * lanes and batch >= lanes
    along = along and not transposed
    if stacks and along and plain_rows and length <= _LONGEST_STACKED and batch >= MOST_REGISTERS:
        lanes, stack = lanes * MOST_REGISTERS, MOST_REGISTERS
    elif along and not ordered:
        while lanes < register_lanes(format) * MOST_REGISTERS and typical * inner >= 12 * lanes:
            lanes *= 2
    elif not along and not transposed:
        lanes = lanes_across(format, inner)
    staged = transposed or (size is None and not along and not SCRATCH_VECTORS < length <= RUN * RUN)
    vectors = vector_settings(format, lanes, inner if along else 0, stack)
    longest = SCRATCH_VECTORS if staged else RUN * RUN * vectors["ROWS"]
    piece = SCRATCH_VECTORS if staged else 4 * RUN * vectors["ROWS"]
    if size is None and outer * ceil_div(inner, lanes) < _FEW_LINES:
        longest = min(longest, 2 * piece)

    columns = ceil_div(inner, lanes) * lanes
    if size is None or typical > longest:
        columns = min(columns, lanes * ceil_div(TASK_WORK, lanes * min(max(length, 1), piece)))
    batch_span = max(1, TASK_WORK // ((length + LINE_COST * (size or 0) + 1) * inner))
    together = lanes if transposed else stack
    batch_span = ceil_div(batch_span, together) * together
    batch_tasks, column_tasks = ceil_div(batch, batch_span), ceil_div(inner, columns)
    strides = (a_batch, a[axis], b_batch, b[axis])
    spans = (batch_span, batch_tasks, columns, column_tasks)
    return Layout(
        Geometry(batch, length, inner, 1 if size is None else size, *strides, len(leading), *spans),
        np.array(leading, np.int64),
        outer,
        outer // batch * batch_tasks * column_tasks,
        ceil_div(TASK_WORK, min(columns, inner)),
        longest,
        piece,
        (copies[0], copies[1]),
        (
            *vectors.items(),
            ("ORDERED", ordered),
            ("STAGED", staged),
            ("TRANSPOSED", transposed),
            ("NARROW", length if transposed and length < 4 else 0),
        ),
    )


def _usable(shape: tuple[int, ...], strides: tuple[int, ...], dense: tuple[int, ...], first: int) -> bool:
    """Whether the axes from `first` on are contiguous."""
    return bool(strides) and all(shape[k] == 1 or strides[k] == dense[k] for k in range(first, len(shape)))
