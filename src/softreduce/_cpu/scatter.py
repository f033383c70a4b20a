"""Sums, means and extremes of groups, accumulated straight in the result.

Each task owns a range of groups and takes their rows in order, so memory is read forwards, nothing is sorted, and
the bits do not depend on how many tasks there are.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._shapes import around, ceil_div
from .._types import Array, Partition
from . import memory
from .compiler import jitted, setting
from .elementary import INF
from .kernel import Kernel
from .partitions import plan_of
from .pointers import SCRATCH_VECTORS, Pointer, fetch_add, load, prefetch, present, scratch, store
from .settings import ALONG, LANES, MOST_REGISTERS, REAL, WIDE, register_lanes, vector_settings
from .stream import suits
from .threads import threads_for
from .vectors import Vector, VectorType, any_lane, cast, select

SIGN = setting("SIGN")  # 1 for the maximum, -1 for the minimum, and 0 for a sum.
AVERAGES = setting("AVERAGES")

_SIGNS = {"sum": 0, "mean": 0, "max": 1, "min": -1}
_RUN = 128  # Rows that a float32 sum may take before it moves on to float64.
_AHEAD = 12
_LIST = VectorType("int64", 32)
_BLOCK = SCRATCH_VECTORS * _LIST.lanes - _AHEAD - 1
_SAMPLES = 128


class Spills(NamedTuple):
    """Float64 rows for the few groups that have more than `_RUN` rows."""

    sums: Pointer
    slots: Pointer  # Each such group's row of `sums`.
    used: Pointer


@jitted
def _first_group(index: Pointer, length: int, size: int, part: int, parts: int) -> int:
    """Returns where a task's groups start, so that all get about as many of a sample of the rows."""
    low, high = 0, size
    if part == 0 or part == parts:
        return high if part else low
    while low < high:
        middle, below = (low + high) // 2, 0
        for sample in range(_SAMPLES):
            below += index[length * sample // _SAMPLES] < middle
        low, high = (middle + 1, high) if below * parts < _SAMPLES * part else (low, middle)
    return low


@jitted
def _step(total: Vector, value: Vector) -> Vector:
    if SIGN == 0:
        return total + value
    return select((value > total if SIGN > 0 else value < total) | (value != value), value, total)


@jitted
def _spill(row: Pointer, spills: Spills, group: int, is_first: bool, inner: int) -> None:
    if is_first:
        spills.slots[group] = fetch_add(spills.used, 1)
    sums = spills.sums + spills.slots[group] * inner
    for at in range(0, inner, LANES):
        earlier = cast(WIDE, 0) if is_first else load(WIDE, sums + at, inner - at)
        store(sums + at, earlier + load(WIDE, row + at, inner - at), inner - at)
        store(row + at, cast(REAL, 0), inner - at)


@Kernel
def _scatter(
    task: int,
    x: Pointer,
    index: Pointer,
    table: Pointer,
    out: Pointer,
    counts: Pointer,
    spills: Spills,
    length: int,
    size: int,
    columns: int,
    parts: int,
    fill: float,
    overflowed: Pointer,
) -> None:
    outer, part, inner = task // parts, task % parts, LANES if ALONG else columns
    low, high = _first_group(index, length, size, part, parts), _first_group(index, length, size, part + 1, parts)
    x, base = x + outer * length * inner, outer * size
    for at in range((base + low) * inner, (base + high) * inner):
        table[at] = -SIGN * INF if SIGN else 0
    for group in range(base + low, base + high):
        counts[group] = 0

    rows = scratch(_LIST)
    for first in range(0, length, _BLOCK):
        found = 0
        for row in range(first, first + _BLOCK if first + _BLOCK < length else length):
            rows[found] = row
            found += (index[row] >= low) & (index[row] < high)  # A branch would be mispredicted.
        for k in range(found, found + _AHEAD):
            rows[k] = first
        for k in range(found):
            group, soon = base + index[rows[k]], base + index[rows[k + _AHEAD]]
            source, target = x + rows[k] * inner, table + group * inner
            for at in range(0, inner, LANES):
                prefetch(REAL, x + rows[k + _AHEAD] * inner + at)
                prefetch(REAL, table + soon * inner + at)
                store(
                    target + at,
                    _step(load(REAL, target + at, inner - at), load(REAL, source + at, inner - at)),
                    inner - at,
                )
            count = 1 if SIGN else counts[group] + 1
            counts[group] = count
            if present(spills.sums) and count % _RUN == 0:
                _spill(target, spills, group, count == _RUN, inner)

    for group in range(base + low, base + high):
        count, row = counts[group], table + group * inner
        has_spilled = present(spills.sums) and count >= _RUN
        if has_spilled or AVERAGES or present(out) or (SIGN != 0 and count == 0) or (SIGN == 0 and count > 2):
            for at in range(0, inner, LANES):
                value = load(REAL, row + at, inner - at)
                if has_spilled:
                    total = cast(WIDE, value) + load(WIDE, spills.sums + spills.slots[group] * inner + at, inner - at)
                    value = cast(REAL, total / count if AVERAGES else total)
                elif AVERAGES:
                    value /= count
                if SIGN == 0 and count > 1 and any_lane(value - value != 0):
                    overflowed[0] = 1
                if AVERAGES or SIGN != 0:
                    value = select(cast(REAL, count) == 0, fill, value)
                store(out + group * inner + at, value, inner - at)
                if not present(out):
                    store(row + at, value, inner - at)


@functools.lru_cache(maxsize=1024)
def _kernel(format: str, how: str, inner: int) -> Kernel:
    # Short rows get a type of their own, since a masked store would delay the next load from near it.
    width = inner if inner <= register_lanes(format) else 0
    vectors = vector_settings(format, width or register_lanes(format), width)
    return _scatter.bind(**vectors, SIGN=_SIGNS[how], AVERAGES=how == "mean")


def scatters(x: Array, groups: Partition, axis: int, how: str) -> bool:
    """Whether this beats both a sweep and a stream."""
    if how not in _SIGNS or groups.length == 0 or memory.FORMATS[x.dtype] == "int64":
        return False
    if groups.size > groups.length:  # The others pay for each empty group.
        return True
    inner = around(x.shape, axis)[1]
    if groups.size < _SAMPLES // 2:  # Too few to share out evenly.
        return False
    if plan_of(groups).is_sorted:  # A sweep would read such rows in strips, which the hardware does not foresee.
        return inner > register_lanes(memory.FORMATS[x.dtype]) * MOST_REGISTERS
    return 4 < inner <= 20 and not suits(x, groups, axis)  # Wider rows pay for a sort.


def scatter(out: Array, x: Array, groups: Partition, axis: int, how: str, fill: float) -> bool:
    """Returns False if a float32 sum may have overflowed, which the other loops' float64 sums would not."""
    index, length, size, format = plan_of(groups).index(), groups.length, groups.size, memory.FORMATS[x.dtype]
    outer, inner = around(x.shape, axis)
    if outer * inner == 0:
        return True
    table = np.empty(out.shape, np.float32) if x.itemsize == 2 else out
    counts, spills = np.empty(outer * size, np.int32 if length < 2**31 else np.int64), Spills(None, None, None)
    if _SIGNS[how] == 0 and x.itemsize < 8:
        spills = Spills(
            np.empty(outer * (length // _RUN) * inner), np.empty(outer * size, np.int64), np.zeros(1, np.int64)
        )
    work = outer * (length + size) * inner // 2
    # Every task reads the whole index, so more of them than a row has elements would gain nothing.
    parts = min(ceil_div(threads_for(work, not memory.is_array(x)), outer), inner + 1)
    arguments = (index, table, None if table is out else out, counts, spills, length, size, inner, parts, fill)
    overflowed = np.zeros(1, np.int64)
    _kernel(format, how, inner)(outer * parts, work, x, memory.contiguous(x), *arguments, overflowed)
    return x.itemsize == 8 or not overflowed[0]
