"""Checks a partition, and derives from it what the loops need: counts, a pointer, a sort or an index."""

from typing import NamedTuple

import numpy as np

from .. import _errors
from .._shapes import around, ceil_div, next_power_of_two
from .._types import ArrayLike, Partition
from . import sorting
from .runtime import memory
from .runtime.threads import threads_for
from .sorting import ROWS_PER_TASK

ORDER_PADDING = 16  # How far ahead ordered rows are fetched.

_GLANCE = 512  # Rows that nearly always show that an index is unsorted.
_NO_COPY = np.empty(0, np.int32)


def order_format(length: int) -> str:
    return "int32" if length < 2**31 else "int64"


class Segments(NamedTuple):
    """Group `g` has the rows `order[ptr[g]:ptr[g + 1]]`, in rising order. Sorted groups have no `order`."""

    ptr: np.ndarray
    order: np.ndarray | None


class CheckedGroups:
    """A partition whose values are safe to follow. Each other form of it is derived on first use, and then kept.

    With `unchecked_as`, the argument's name, the values of an index are checked only when they are first needed.
    """

    def __init__(
        self, source: ArrayLike, *, is_pointer: bool, size: int, length: int, is_sorted: bool, unchecked_as: str = ""
    ) -> None:
        self._unchecked_as = unchecked_as
        self.size, self.length, self.is_sorted = size, length, is_sorted
        self.outline = (size, length, is_sorted)  # All that the plan of a loop depends on.
        self._like = source
        self._index: ArrayLike = None if is_pointer else source
        self._segments = Segments(memory.as_array(source).astype(np.int64, copy=False), None) if is_pointer else None
        self._counts: np.ndarray | None = None

    def unchecked_index(self) -> tuple[ArrayLike, bool]:
        """For a kernel that can check the index as it reads it. If it must, `finish_check` takes its finding."""
        return (self._index, True) if self._unchecked_as else (self.index(), False)

    def finish_check(self, *, is_bad: bool) -> None:
        if is_bad:
            _errors.check_range(memory.as_array(self._index), self.size, self._unchecked_as)
        self._unchecked_as = ""

    def check(self) -> None:
        if self._unchecked_as:
            low, high, _ = _survey(self._index)
            self.finish_check(is_bad=low < 0 or high >= self.size)

    def index(self) -> ArrayLike:
        self.check()
        if self._index is None:
            index = np.empty(self.length, np.int32 if self.size < 2**31 else np.int64)
            span = ceil_div(ROWS_PER_TASK * self.size + 1, self.length + self.size + 1)
            sorting.expand.run(
                ceil_div(self.size, span), self.length, self._like, (self.segments().ptr, index), self.size, span
            )
            self._index = index
        return self._index

    def segments(self) -> Segments:
        if self._segments is None:
            self._segments = self._find_bounds() if self.is_sorted else self._sort()
        return self._segments

    def counts(self) -> np.ndarray:
        if self._counts is None:
            if self.is_sorted or self._segments:
                ptr = self.segments().ptr
                self._counts = ptr[1:] - ptr[:-1]
            else:
                self._counts = self._count_chunks().sum(0, np.int64)
        return self._counts

    def _find_bounds(self) -> Segments:
        ptr = np.empty(self.size + 1, np.int64) if self.length else np.zeros(self.size + 1, np.int64)
        ptr[0] = 0
        tasks = ceil_div(self.length, ROWS_PER_TASK)
        sorting.find_bounds.run(tasks, self.length, self._like, (self._index, ptr), self.length, self.size)
        return Segments(ptr, None)

    def _count_chunks(self) -> np.ndarray:
        self.check()
        # Counts and a stable sort come out the same for any number of chunks.
        chunks = min(self.length // (2 * self.size + ROWS_PER_TASK), 16) or 1
        if chunks > 1:
            chunks = min(chunks, threads_for(self.length, not memory.is_array(self._like))[0])
        counts = np.empty((chunks, self.size), order_format(self.length))
        sorting.count.run(chunks, self.length, self._like, (self._index, counts), self.length, self.size, chunks)
        return counts

    def _sort(self) -> Segments:
        places = self._count_chunks()
        chunks = len(places)
        ptr, order = np.empty(self.size + 1, np.int64), np.empty(self.length + 3 * ORDER_PADDING, places.dtype)
        order[self.length :] = 0
        sorting.allot.run(1, 0, self._like, (places, ptr), self.size, chunks)
        sorting.place_rows.run(
            chunks, self.length, self._like, (self._index, places, order), self.length, self.size, chunks
        )
        return Segments(ptr, order)


def _survey(ids: ArrayLike, copy: ArrayLike = None, length: int | None = None) -> tuple[int, int, bool]:
    """Returns the lowest and highest of contiguous ids, and whether they are sorted."""
    length = ids.shape[0] if length is None else length
    if length == 0:
        return 0, -1, True
    tasks = ceil_div(length, ROWS_PER_TASK)
    findings = np.empty(3 * tasks, np.int64)
    arrays = (ids, findings, _NO_COPY if copy is None else copy)
    sorting.scan.run(tasks, length // 2, ids, arrays, length, int(copy is not None))
    found = findings.tolist()
    if tasks == 1:
        return found[0], found[1], not found[2]
    return min(found[::3]), max(found[1::3]), not any(found[2::3])


def crowding(ids: ArrayLike, axis: int) -> tuple[int, int, int]:
    """Returns the lowest and highest id, and a bound on how often one occurs along the axis. There must be some."""
    (before, after), length = around(ids.shape, axis), ids.shape[axis]
    buckets = min(next_power_of_two(before * length * after), ROWS_PER_TASK)
    found = np.zeros(3 + buckets, np.int64)
    sorting.crowd.run(1, 0, ids, (memory.contiguous(ids), found), buckets, before, length, after)
    return found.item(0), found.item(1), found.item(2)


def _check_index(index: ArrayLike, size: int | None, name: str, copies: bool = False) -> CheckedGroups:
    index = memory.contiguous(index)
    length = index.shape[0]
    if size and not copies and length > 4 * ROWS_PER_TASK and not _survey(index, length=_GLANCE)[2]:
        return CheckedGroups(index, is_pointer=False, size=size, length=length, is_sorted=False, unchecked_as=name)
    copy = memory.empty(index, index.shape, "int32") if copies else None
    low, high, is_sorted = _survey(index, copy)
    if low < 0 or (size is not None and high >= size):
        _errors.check_range(memory.as_array(index), size, name)
    if size is None:
        size = high + 1
        _errors.check_inferred_size(size, length, name)
    if copies:
        index = copy if high < 2**31 else index + 0
    return CheckedGroups(index, is_pointer=False, size=size, length=length, is_sorted=is_sorted)


def plan_of(groups: Partition) -> CheckedGroups:
    """Starts to check the partition on first use."""
    if groups.plan is None:
        if groups.index is not None:
            groups.plan = _check_index(groups.index, groups.size, groups.name)
        else:
            ptr = memory.contiguous(groups.ptr)
            if _survey(ptr) != (0, groups.length, True):
                _errors.check_ptr(memory.as_array(ptr), groups.length)
            groups.plan = CheckedGroups(ptr, is_pointer=True, size=groups.size, length=groups.length, is_sorted=True)
    return groups.plan


def partition(index: ArrayLike, size: int | None, name: str, copies: bool = False) -> Partition:
    """Returns a planned partition; by default, of as many groups as the index implies. It may hold its own copy."""
    plan = _check_index(index, size, name, copies)
    groups = Partition(plan.unchecked_index()[0], None, plan.size, plan.length, name)
    groups.plan = plan
    return groups


def partition_of_lines(ids: ArrayLike, size: int | None, name: str) -> tuple[Partition, int]:
    """For ids of the shape `(lines, length, after)`, returns a flat partition and the number of groups in each line.

    Each line and each column has groups of its own, which lie in a table of the shape `(lines, size, after)`.
    """
    (lines, length, after), ids = ids.shape, memory.contiguous(ids).reshape(-1)
    within = _check_index(ids, size, name)
    total, count = lines * within.size * after, lines * length * after
    flat = memory.empty(ids, (count,), order_format(total))
    tasks = ceil_div(lines * length, ceil_div(ROWS_PER_TASK, after)) if count else 0
    sorting.number_lines.run(tasks, count, ids, (within.index(), flat), lines * length, length, after, within.size)
    groups = Partition(flat, None, total, count, name)
    if after > 1 and within.size > 1:  # Otherwise it pays to find out whether the rows are sorted.
        groups.plan = CheckedGroups(flat, is_pointer=False, size=total, length=count, is_sorted=False)
    plan_of(groups)
    return groups, within.size
