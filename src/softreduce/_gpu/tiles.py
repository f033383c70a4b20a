"""The one kernel. A program holds a tile of `(lines, columns, rows)`, and an operation says what happens in it.

A line is a whole axis or one group. One that is too long is cut where its rows cross a multiple of `piece`. No host
knows where such hubs lie, but at most two touch any piece, so each piece has two slots in a table of states.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

# The stages of a sweep.
WHOLE = tl.constexpr(0)  # Summarises each line that is short enough, then emits or finishes it.
ON_CHIP = tl.constexpr(1)  # The same for lines that fit in one tile, which is then read only once.
SAVE = tl.constexpr(2)  # Summarises each slot.
MERGE = tl.constexpr(3)  # Merges a hub's slots into its first, or finishes it.
RESTORE = tl.constexpr(4)  # Emits each slot from the merged state.
SPREAD = tl.constexpr(5)  # Emits with no state, in the rows' own order.


class Geometry(NamedTuple):
    outer: int
    length: int
    inner: int
    size: int  # Groups along the axis.
    parts: int  # Lines for each outer item.
    piece: int  # Longer lines are hubs.
    ptr: Any
    order: Any
    owners: Any  # The group of each row, in the order in which the stage walks them.


class Place(NamedTuple):
    """The int64 coordinates of a tile's elements."""

    outer: Any
    row: Any
    column: Any
    walked: Any  # Where `row` is valid.
    valid: Any
    flat: Any  # In contiguous data.
    home: Any  # In a table with one row per group.
    at_home: Any  # Where `home` is valid.


@triton.jit
def _bounds(shape, group, inside):
    if shape.ptr is None:
        return group * 0, group * 0 + shape.length
    else:
        return tl.load(shape.ptr + group, inside, 0), tl.load(shape.ptr + group + 1, inside, 0)


@triton.jit
def _slot(shape, hub_start, piece):
    """Returns a hub's slot in a piece: the second, if the hub starts inside it."""
    if shape.ptr is None:
        return piece
    else:
        return 2 * piece + (hub_start > piece * shape.piece).to(tl.int64)


@triton.jit
def _place(shape, outer, group, columns, inside, rows, stop, STAGE: tl.constexpr):
    walked = inside & (rows < stop)
    at_home = inside & (columns < shape.inner)
    if shape.order is not None:
        rows = tl.load(shape.order + rows, walked, 0)
    if STAGE == SPREAD and shape.owners is not None:
        group = tl.load(shape.owners + rows, walked, 0).to(tl.int64)
        at_home = at_home & walked
    flat = (outer * shape.length + rows) * shape.inner + columns
    home = (outer * shape.size + group) * shape.inner + columns
    return Place(outer, rows, columns, walked, walked & at_home, flat, home, at_home)


@triton.jit
def _summarise(values, place, arguments, TERM: tl.constexpr, COMBINE: tl.constexpr, START: tl.constexpr):
    terms = TERM(values, place, arguments)
    inside = ()
    for k in tl.static_range(len(terms)):
        inside = inside + (tl.where(place.valid, terms[k], START[k]),)
    return COMBINE(inside, arguments)


@triton.jit
def _merge(a, b, arguments, COMBINE: tl.constexpr):
    pairs = ()
    for k in tl.static_range(len(a)):
        pairs = pairs + (tl.reshape(tl.join(a[k], b[k]), (a[k].shape[0], a[k].shape[1], 2)),)
    return COMBINE(pairs, arguments)


@triton.jit
def _load_state(table, cells, valid, START: tl.constexpr):
    state = ()
    for k in tl.static_range(len(table)):
        state = state + (tl.load(table[k] + cells, valid, START[k]),)
    return state


@triton.jit
def _store_state(table, cells, valid, state):
    for k in tl.static_range(len(table)):
        tl.store(table[k] + cells, state[k], valid)


@triton.jit
def sweep_tiles(
    shape,
    table,
    arguments,
    LOAD: tl.constexpr,
    TERM: tl.constexpr,
    COMBINE: tl.constexpr,
    START: tl.constexpr,
    EMIT: tl.constexpr,
    FINISH: tl.constexpr,
    STAGE: tl.constexpr,
    LINES: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
):
    program, blocks = tl.program_id(0).to(tl.int64), (shape.inner + COLUMNS - 1) // COLUMNS
    lines = program // blocks * LINES + tl.arange(0, LINES)[:, None, None]
    columns = program % blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :, None]
    steps = tl.arange(0, ROWS)[None, None, :]
    outer, part = lines // shape.parts, lines % shape.parts
    inside, group = outer < shape.outer, part * 0

    if STAGE == SPREAD:
        start, stop = part * ROWS, shape.length
    elif STAGE == ON_CHIP:
        start, stop = group, shape.length
    elif STAGE == WHOLE:
        group = part
        start, stop = _bounds(shape, group, inside)
        inside = inside & (stop - start <= shape.piece)
    else:
        piece = part if shape.ptr is None else part // 2
        start, stop = piece * shape.piece, tl.minimum((piece + 1) * shape.piece, shape.length)
        if shape.ptr is not None:
            group = tl.load(shape.owners + tl.where(part % 2 == 0, start, stop - 1), inside, 0).to(tl.int64)
        hub_start, hub_stop = _bounds(shape, group, inside)
        inside = inside & (hub_stop - hub_start > shape.piece) & (_slot(shape, hub_start, piece) == part)
        start, stop = tl.maximum(start, hub_start), tl.minimum(stop, hub_stop)
        cells = outer * shape.parts * shape.inner + columns
        first = _slot(shape, hub_start, hub_start // shape.piece)

    if STAGE == MERGE:
        inside = inside & (part == first)
        start, stop = piece, (hub_stop + shape.piece - 1) // shape.piece
    place = _place(shape, outer, group, columns, inside, start + steps, stop, STAGE)
    if STAGE == SPREAD:
        EMIT(None, LOAD(place, arguments), place, arguments)
    elif STAGE == ON_CHIP:
        values = LOAD(place, arguments)
        state = _summarise(values, place, arguments, TERM, COMBINE, START)
        if EMIT is not None:
            EMIT(state, values, place, arguments)
        else:
            FINISH(state, place, arguments)
    else:
        longest = tl.max(tl.where(inside, stop - start, -1))
        if longest >= 0:  # Most slots hold no hub.
            # `while`, since Triton 3.6's interpreter cannot take a loaded bound in `range`.
            offset = tl.full((), ROWS, tl.int64)
            if STAGE == RESTORE:
                state = _load_state(table, cells + first * shape.inner, place.at_home, START)
            elif STAGE == MERGE:
                slots = cells + _slot(shape, hub_start, start + steps) * shape.inner
                state = COMBINE(_load_state(table, slots, place.valid, START), arguments)
                while offset < longest:
                    later = cells + _slot(shape, hub_start, start + offset + steps) * shape.inner
                    more = _load_state(table, later, place.at_home & (start + offset + steps < stop), START)
                    state = _merge(state, COMBINE(more, arguments), arguments, COMBINE)
                    offset += ROWS
            else:
                state = _summarise(LOAD(place, arguments), place, arguments, TERM, COMBINE, START)
                while offset < longest:
                    here = _place(shape, outer, group, columns, inside, start + offset + steps, stop, STAGE)
                    more = _summarise(LOAD(here, arguments), here, arguments, TERM, COMBINE, START)
                    state = _merge(state, more, arguments, COMBINE)
                    offset += ROWS

            if STAGE == SAVE or (STAGE == MERGE and EMIT is not None):
                _store_state(table, cells + part * shape.inner, place.at_home, state)
            elif EMIT is None:
                FINISH(state, place, arguments)
            else:
                offset = (longest + ROWS - 1) // ROWS * ROWS
                while offset > 0:  # Backwards, since the last tiles are the likeliest to be in cache.
                    offset -= ROWS
                    there = _place(shape, outer, group, columns, inside, start + offset + steps, stop, STAGE)
                    EMIT(state, LOAD(there, arguments), there, arguments)
