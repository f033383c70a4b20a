"""A line: the rows of one group, or of a whole axis, as a sequence of vectors.

Operations are written once against these functions, and run in every direction that `sweep` may choose.
"""

from typing import Any, NamedTuple

from .compiler import jitted, setting
from .pointers import Pointer, load, prefetch, present, store
from .rows import (
    first_column,
    first_row,
    fold_rows,
    load_repeated,
    load_rows,
    load_stack,
    load_stretched,
    store_rows,
    store_stack,
    stretch,
)
from .settings import ALONG, BLOCK, KEY, LANES, LONG, REAL, ROW, ROWS, STACK, WIDTH
from .vectors import Vector, cast, fold, lane_numbers, select

ORDERED = setting("ORDERED")  # The rows are found through `Line.order`.
STAGED = setting("STAGED")  # The rows have been copied to whole vectors in scratch memory.

RUN = 64  # Steps that one partial sum may take; two such levels keep float32 sums within the contract.
_CACHED = 2**16
ORDER_PADDING = 16  # How far ahead ordered rows are fetched.


class Line(NamedTuple):
    start: int  # The first row, along the axis.
    length: int  # In rows.
    steps: int  # In vectors.
    column: int  # The first, in a row wider than a vector.
    columns: int  # How many results the vector holds.
    home: int  # Where those results lie in a table with one row per group.
    order: Pointer


class Strip(NamedTuple):
    """One operand of a line."""

    data: Pointer  # Row 0 of the axis.
    stride: int


@jitted
def read(strip: Strip, line: Line, step: int, fill: float) -> Vector:
    """Returns one vector of the line, with `fill` in the lanes beyond its end."""
    row = line.start + step * ROWS
    if ALONG:
        rows = line.length - step * ROWS
        rows = rows if rows < ROWS else ROWS
        if STACK > 1:
            return load_stack(REAL, BLOCK, strip.data + row, strip.stride, line.columns, rows, fill)
        if ORDERED:
            value = load_rows(REAL, ROW, strip.data, WIDTH, line.order + row, rows)
            return select((lane_numbers(KEY) < rows * WIDTH) & present(strip.data), value, fill)
        return load(REAL, strip.data + row * WIDTH, rows * WIDTH, fill)
    if STAGED:
        return load(REAL, strip.data + step * WIDTH)
    if ORDERED:
        row = line.order[row]
    return load(REAL, strip.data + row * strip.stride, line.columns, fill)


@jitted
def write(strip: Strip, line: Line, step: int, value: Vector) -> None:
    row = line.start + step * ROWS
    if ALONG:
        rows = line.length - step * ROWS
        rows = rows if rows < ROWS else ROWS
        if STACK > 1:
            store_stack(value, BLOCK, strip.data + row, strip.stride, line.columns, rows)
        elif ORDERED:
            store_rows(value, ROW, strip.data, WIDTH, line.order + row, rows)
        else:
            store(strip.data + row * WIDTH, value, rows * WIDTH)
    elif STAGED:
        store(strip.data + step * WIDTH, value)
    elif ORDERED:
        store(strip.data + line.order[row] * strip.stride, value, line.columns)
    else:
        store(strip.data + row * strip.stride, value, line.columns)


@jitted
def look_ahead(strip: Strip, line: Line, step: int) -> None:
    """Asks for rows that the hardware would not foresee. A line's first pass calls it."""
    if ORDERED:
        if ALONG:
            for row in range(line.start + step * ROWS, line.start + (step + 1) * ROWS):
                prefetch(ROW, strip.data + line.order[row + ORDER_PADDING] * WIDTH)
        else:
            prefetch(REAL, strip.data + line.order[line.start + step + ORDER_PADDING] * strip.stride)
    elif not (ALONG or STAGED):
        if line.length * strip.stride <= _CACHED:
            # The columns are visited in strips, which between them ask for the next rows in memory's order.
            following = strip.data + ((line.start + line.length) * strip.stride - line.column)
            prefetch(REAL, following + (line.column * line.steps + step * LANES))
        else:
            prefetch(REAL, strip.data + (line.start + step + ORDER_PADDING) * strip.stride)


@jitted
def fetch_next(strip: Strip, line: Line, step: int) -> None:
    """Asks for the line that follows in memory, so that it arrives while this one is being computed."""
    if ALONG and not ORDERED:
        if STACK > 1:
            prefetch(REAL, strip.data + STACK * strip.stride + step * LANES)
        else:
            prefetch(REAL, strip.data + (line.start + line.length + step * ROWS) * WIDTH)


@jitted
def _lane_rows() -> Vector:
    return lane_numbers(KEY) & (ROWS - 1) if STACK > 1 else lane_numbers(KEY) // WIDTH


@jitted
def across(merge: Any, value: Vector) -> Vector:
    """Merges the lanes that belong to the same line."""
    if STACK > 1:
        return stretch(fold_rows(merge, value, BLOCK), BLOCK)
    if ALONG:
        return fold(merge, value, ROW)
    return value


@jitted
def per_row(table: Pointer, line: Line, step: int) -> Vector:
    """Returns each lane's entry in a table with one entry per row of the axis."""
    row, count = line.start + step * ROWS, line.length - step * ROWS
    if STACK > 1:
        return load_stack(REAL, BLOCK, table + row, 0, 1, count, 0)
    return load_stretched(REAL, ROW, table + row, count, 0)


@jitted
def offsets(step: int) -> Vector:
    """Returns each lane's row, counted from the line's start."""
    return _lane_rows() + step * ROWS


@jitted
def lane_is_inside(line: Line, step: int) -> Vector:
    return _lane_rows() < line.length - step * ROWS


@jitted
def positions(line: Line, step: int) -> Vector:
    """Returns each lane's position along the axis."""
    if ORDERED:
        return load_stretched(LONG, ROW, line.order + line.start + step * ROWS, ROWS, 0)
    return cast(LONG, offsets(step)) + line.start


@jitted
def per_line(kind: Any, table: Pointer, line: Line, fill: float) -> Vector:
    """Returns each lane's entry in a table with one row per group, or `fill` if there is no table."""
    if STACK > 1:
        return load_stretched(kind, BLOCK, table + line.home, line.columns, fill)
    if ALONG:
        return load_repeated(kind, ROW, table + line.home, fill)
    return load(kind, table + line.home, line.columns, fill)


@jitted
def put(table: Pointer, line: Line, value: Vector) -> None:
    """Writes the line's results to a table with one row per group."""
    if STACK > 1:
        store(table + line.home, first_column(value, BLOCK), line.columns)
    elif ALONG:
        store(table + line.home, first_row(value, ROW))
    else:
        store(table + line.home, value, line.columns)
