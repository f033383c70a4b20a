"""The kernels that check an index, and turn one form of a partition into another. They are no programs over a line."""

from .jit.builder import Builder, Value
from .jit.pointers import Pointer, first_lanes
from .runtime.kernel import HandWritten
from .simd.rows import fold_rows
from .simd.widths import register_lanes

ROWS_PER_TASK = 2**14
_SPREAD = 0x9E3779B1  # Sets the buckets of different lines apart.


@HandWritten
def scan(
    code: Builder, task: Value, ids: Pointer, findings: Pointer, copy: Pointer, length: Value, copies: Value
) -> None:
    """Finds the lowest id, the highest, and whether they ever fall, and copies them if asked to."""
    start, lanes = task * ROWS_PER_TASK, 2 * register_lanes(ids.format)
    stop = (start + ROWS_PER_TASK).minimum(length - 1)
    last = code.convert(ids[stop], ids.stored, lanes)
    low, high, falls = code.variable(last), code.variable(last), code.variable(False, "bool", lanes)

    def visit(row: Value, count: Value | None) -> None:
        here, following = ((ids + at).load(lanes, count) for at in (row, row + 1))
        with code.when(copies != 0):
            (copy + row).store(here, count)
        falls.value |= following < here
        here = here if count is None else first_lanes(code, count, lanes).select(here, last)
        low.value, high.value = here.minimum(low.value), here.maximum(high.value)

    whole = stop - (stop - start) % lanes
    for row in code.range(start, whole, lanes):
        visit(row, None)
    visit(whole, stop - whole)
    with code.when(copies != 0):
        copy[stop] = ids[stop]
    (findings + 3 * task).store(fold_rows(Value.minimum, low.value, 1))
    (findings + (3 * task + 1)).store(fold_rows(Value.maximum, high.value, 1))
    findings[3 * task + 2] = falls.value.any()


@HandWritten
def find_bounds(code: Builder, task: Value, index: Pointer, ptr: Pointer, length: Value, size: Value) -> None:
    """Writes the pointer of a sorted index, with no branch to mispredict at each group's end."""
    start = task * ROWS_PER_TASK
    stop = (start + ROWS_PER_TASK).minimum(length)
    # The group that goes on past the task's last row is left to a later task.
    first, last = (start == 0).select(0, index[start]), (stop < length).select(index[stop.minimum(length - 1)], size)
    for group in code.range(first, last):
        ptr[group + 1] = 0
    end = code.variable(stop)
    for _ in code.repeat_while(lambda: (end.value > start) & (index[(end.value - 1).maximum(start)] == last)):
        end.value -= 1
    for row in code.range(start, end.value, is_unrolled=True):
        ptr[index[row] + 1] = row + 1
    end.value = start
    for group in code.range(first, last, is_unrolled=True):
        ptr[group + 1] = end.value = ptr[group + 1].maximum(end.value)


@HandWritten
def count(
    code: Builder, task: Value, index: Pointer, counts: Pointer, length: Value, size: Value, chunks: Value
) -> None:
    counts += task * size
    for group in code.range(0, size):
        counts[group] = 0
    for row in code.range(length * task // chunks, length * (task + 1) // chunks, is_unrolled=True):
        group = index[row]
        counts[group] += 1


@HandWritten
def allot(code: Builder, _: Value, counts: Pointer, ptr: Pointer, size: Value, chunks: Value) -> None:
    """Turns each chunk's counts into the places where its rows go."""
    place = code.variable(0)
    for group in code.range(0, size):
        ptr[group] = place.value
        for cell in code.range(group, chunks * size, size):
            place.value, counts[cell] = place.value + counts[cell], place.value
    ptr[size] = place.value


@HandWritten
def place_rows(
    code: Builder,
    task: Value,
    index: Pointer,
    places: Pointer,
    order: Pointer,
    length: Value,
    size: Value,
    chunks: Value,
) -> None:
    places += task * size
    for row in code.range(length * task // chunks, length * (task + 1) // chunks):
        group = index[row]
        place = places[group]
        places[group], order[place] = place + 1, row


@HandWritten
def expand(code: Builder, task: Value, ptr: Pointer, index: Pointer, size: Value, span: Value) -> None:
    lanes = register_lanes(index.format)
    for group in code.range(task * span, ((task + 1) * span).minimum(size)):
        stop = ptr[group + 1]
        for row in code.range(ptr[group], stop, lanes):
            (index + row).store(code.convert(group, index.stored, lanes), stop - row)


@HandWritten
def crowd(
    code: Builder, _: Value, ids: Pointer, found: Pointer, buckets: Value, before: Value, length: Value, after: Value
) -> None:
    """Finds the lowest id, the highest, and the most that share a bucket. The buckets follow these in `found`."""
    low, high, most, counts = code.variable(ids[0]), code.variable(ids[0]), code.variable(0), found + 3
    for line in code.range(0, before):
        for column in code.range(0, after):
            for row in code.range(line * length, (line + 1) * length):
                each = ids[row * after + column]
                bucket = (each + (line * after + column) * _SPREAD) & (buckets - 1)
                counts[bucket] = count = counts[bucket] + 1
                low.value, high.value = each.minimum(low.value), each.maximum(high.value)
                most.value = count.maximum(most.value)
    found[0], found[1], found[2] = low.value, high.value, most.value


@HandWritten
def number_lines(
    code: Builder, task: Value, ids: Pointer, flat: Pointer, rows: Value, length: Value, after: Value, size: Value
) -> None:
    """Gives each line and column of `(lines, length, after)` ids groups of its own. A task has whole rows."""
    lanes, span = register_lanes(ids.format), (after + (ROWS_PER_TASK - 1)) // after
    row, stop = code.variable(task * span), ((task + 1) * span).minimum(rows)
    for _ in code.repeat_while(lambda: row.value < stop):
        line = row.value // length
        end = ((line + 1) * length).minimum(stop)
        start, last = row.value * after, end * after
        columns = code.variable(code.vector(range(lanes), "int64") % after)
        for at in code.range(start, last, lanes):
            groups = (ids + at).load(lanes, last - at).to("int64") + line * size
            (flat + at).store(groups * after + columns.value, last - at)
            moved = columns.value + after.like(lanes) % after
            columns.value = (moved >= after).select(moved - after, moved)
        row.value = end
