"""Works on narrow rows without sorting them: they pass in order, and meet their group's row of a table."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._shapes import around, ceil_div, next_power_of_two
from .._types import Array, Partition
from . import memory
from .compiler import setting
from .kernel import TASK_WORK, Kernel
from .merging import merge_pieces
from .operation import MERGE, START, TERM, Operation
from .partitions import plan_of
from .pointers import SCRATCH_VECTORS, Pointer, load, load_state, prefetch, present, scratch, store, store_state
from .rows import load_rows
from .settings import (
    ALONG,
    LANES,
    LONG,
    REAL,
    ROW,
    ROWS,
    WIDE,
    WIDTH,
    fits_along,
    lanes_across,
    register_lanes,
    vector_settings,
)
from .vectors import VectorType, lane_numbers

ROW_STATE = setting("ROW_STATE")  # The state's types for one row.
TABLE = setting("TABLE")  # The type in which tables are read.
FORMULA = setting("FORMULA")

_BLOCK = SCRATCH_VECTORS // 4  # Vectors of terms that wait in scratch memory, for each field of the state.
_CACHED_TABLE = 2**16  # Entries of a table that stays in the second-level cache.
_AHEAD = 16


def suits(x: Array, groups: Partition, axis: int) -> bool:
    """Whether streaming beats a sweep, which pays for each group, and for a sort if the groups are unsorted."""
    inner = around(x.shape, axis)[1]
    if plan_of(groups).is_sorted:
        return groups.length * inner < 4 * groups.size and inner <= 2
    return inner <= 4 or (inner <= 8 and groups.size * inner <= _CACHED_TABLE)


@Kernel
def _reduce(
    task: int,
    x: Pointer,
    other: Pointer,
    index: Pointer,
    table: Pointer,
    plane: int,
    length: int,
    size: int,
    inner: int,
    chunks: int,
    extras: Any,
) -> None:
    outer, chunk = task // chunks, task % chunks
    start, stop = length * chunk // chunks, length * (chunk + 1) // chunks
    cells = size * inner
    x, other = x + outer * length * inner, other + outer * length * inner
    centers, table = extras.center + outer * cells, table + task * cells
    for cell in range(0, cells, LANES):
        store_state(table + cell, plane, START(), cells - cell)
    # Terms are computed a vector at a time, but must enter the table a row at a time.
    terms = scratch(TABLE)
    for first in range(start, stop, _BLOCK * ROWS):
        last = first + _BLOCK * ROWS if first + _BLOCK * ROWS < stop else stop
        for row in range(first, last, ROWS):
            at, count = row * WIDTH, (stop - row) * WIDTH
            prefetch(REAL, x + at + _BLOCK * LANES)
            center = load_rows(WIDE, ROW, centers, WIDTH, index + row, last - row)
            if present(other):
                center = load(WIDE, other + at, count)
            term = TERM(load(REAL, x + at, count), center, lane_numbers(LONG) // WIDTH + row, extras)
            store_state(terms + (row - first) * WIDTH, _BLOCK * LANES, term)
        for row in range(first, last):
            slot = table + index[row] * WIDTH
            row_term = load_state(ROW_STATE, terms + (row - first) * WIDTH, _BLOCK * LANES)
            store_state(slot, plane, MERGE(load_state(ROW_STATE, slot, plane), row_term, extras))


@functools.cache
def _reduce_kernel(operation: Operation, format: str, width: int) -> tuple[Kernel, str]:
    vectors = vector_settings(format, max(register_lanes(format), next_power_of_two(width)), width)
    table_format = operation.table_format(vectors)
    return _reduce.bind(
        **operation.specialised(vectors), TABLE=VectorType(table_format, vectors["LANES"])
    ), table_format


def stream(operation: Operation, x: Array, groups: Partition, axis: int, extras: Any, other: Array = None) -> None:
    """Reduces each group with the operation's `term`, and finishes it. Elements of `other` replace the center."""
    index, length, size = plan_of(groups).index(), groups.length, groups.size
    outer, inner = around(x.shape, axis)
    if outer * size * inner == 0:
        return
    format = memory.FORMATS[x.dtype]
    kernel, table_format = _reduce_kernel(operation, format, inner)
    # Each chunk of rows has a table of its own, so it must have rows enough to pay for one.
    affordable = min(length // (3 * size), length * inner // (2 * TASK_WORK), 16 // outer)
    chunks = 1 << max(affordable.bit_length() - 1, 0)
    table = np.empty((len(operation.state), outer, chunks, size * inner), table_format)
    plane = outer * chunks * size * inner
    arguments = (
        memory.contiguous(x),
        memory.contiguous(other),
        index,
        table,
        plane,
        length,
        size,
        inner,
        chunks,
        extras,
    )
    kernel(outer * chunks, outer * length * inner, x, *arguments)
    merge_pieces(operation, format, table, None, None, 1, x, extras)


@Kernel
def _spread(
    task: int,
    out: Pointer,
    a: Pointer,
    b: Pointer,
    first: Pointer,
    second: Pointer,
    index: Pointer,
    length: int,
    size: int,
    inner: int,
    span: int,
    scale: float,
) -> None:
    spans = (length + span - 1) // span
    outer, start = task // spans, task % spans * span
    stop = start + span if start + span < length else length
    base, first, second = outer * length * inner, first + outer * size * inner, second + outer * size * inner
    if ALONG:
        for row in range(start, stop, ROWS):
            rows = stop - row if stop - row < ROWS else ROWS
            at, count = base + row * WIDTH, rows * WIDTH
            p = load_rows(TABLE, ROW, first, WIDTH, index + row, rows)
            q = load_rows(TABLE, ROW, second, WIDTH, index + row, rows)
            store(out + at, FORMULA(load(REAL, a + at, count), load(REAL, b + at, count), p, q, scale), count)
    else:
        for row in range(start, stop):
            home, soon = index[row] * inner, index[row + _AHEAD if row + _AHEAD < length else row] * inner
            for column in range(0, inner, LANES):
                prefetch(TABLE, first + soon + column)
                prefetch(TABLE, second + soon + column)
                at, count = base + row * inner + column, inner - column
                p, q = load(TABLE, first + home + column, count), load(TABLE, second + home + column, count)
                store(out + at, FORMULA(load(REAL, a + at, count), load(REAL, b + at, count), p, q, scale), count)


@functools.lru_cache(maxsize=1024)
def _spread_kernel(formula: Callable[..., Any], format: str, inner: int, wide: bool) -> Kernel:
    along = fits_along(format, inner)
    vectors = vector_settings(format, register_lanes(format) if along else lanes_across(format, inner), inner * along)
    return _spread.bind(**vectors, FORMULA=formula, TABLE=vectors["WIDE" if wide else "REAL"])


def spread(
    formula: Callable[..., Any],
    out: Array,
    a: Array,
    b: Array,
    first: Array,
    second: Array,
    groups: Partition,
    axis: int,
    scale: float = 1.0,
) -> None:
    """Sets `out = formula(a, b, first[index], second[index], scale)`, where the tables and `out` are contiguous."""
    index, length = plan_of(groups).index(), groups.length
    outer, inner = around(out.shape, axis)
    if inner == 0:
        return
    kernel = _spread_kernel(formula, memory.FORMATS[out.dtype], inner, memory.FORMATS[first.dtype] == "float64")
    span = 16 * ceil_div(TASK_WORK, 16 * inner)
    arguments = (
        out,
        memory.contiguous(a),
        memory.contiguous(b),
        first,
        second,
        index,
        length,
        groups.size,
        inner,
        span,
    )
    kernel(outer * ceil_div(length, span), outer * length * inner, getattr(out, "x", out), *arguments, scale)
