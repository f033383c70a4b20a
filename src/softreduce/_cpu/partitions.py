"""Checks a partition, and derives from it what the kernels need: counts, a pointer, a sort or an index."""

import numpy as np

from .. import _errors
from .._shapes import ceil_div
from .._types import Array, Partition
from . import memory
from .kernel import Kernel
from .lines import ORDER_PADDING
from .pieces import Cuts, cut
from .pointers import Pointer, load, store
from .settings import register_lanes
from .threads import threads_for
from .vectors import VectorType, cast, fold, maximum, minimum, select

_ROWS_PER_TASK = 2**14
_LANES = 2 * register_lanes("int64")
_IDS, _ONE = VectorType("int64", _LANES), VectorType("int64", 1)


@Kernel
def _scan(task: int, ids: Pointer, length: int, findings: Pointer, copy: Pointer) -> None:
    """Finds the lowest id, the highest, and whether they ever fall, and copies them if asked to."""
    start = task * _ROWS_PER_TASK
    stop = start + _ROWS_PER_TASK if start + _ROWS_PER_TASK < length - 1 else length - 1
    last = ids[stop]
    low, high, falls = cast(_IDS, last), cast(_IDS, last), cast(_IDS, 0)
    for row in range(start, stop, _LANES):
        here, following = load(_IDS, ids + row, stop - row, last), load(_IDS, ids + row + 1, stop - row, last)
        low, high, falls = minimum(low, here), maximum(high, here), select(following < here, 1, falls)
        store(copy + row, here, stop - row)
    copy[stop] = last
    store(findings + 3 * task, fold(minimum, low, _ONE), 1)
    store(findings + 3 * task + 1, fold(maximum, high, _ONE), 1)
    store(findings + 3 * task + 2, fold(maximum, falls, _ONE), 1)


@Kernel
def _find_bounds(task: int, index: Pointer, length: int, size: int, ptr: Pointer) -> None:
    """Writes the pointer of a sorted index, with no branch to mispredict at each group's end."""
    start = task * _ROWS_PER_TASK
    stop = start + _ROWS_PER_TASK if start + _ROWS_PER_TASK < length else length
    # The group that goes on past the task's last row is left to a later task.
    first, last = index[start] if start else 0, index[stop] if stop < length else size
    for group in range(first, last):
        ptr[group + 1] = 0
    for row in range(start, stop):
        if index[row] == last:
            break
        ptr[index[row] + 1] = row + 1
    end = start
    for group in range(first, last):
        end = ptr[group + 1] if ptr[group + 1] > end else end
        ptr[group + 1] = end


@Kernel
def _count(task: int, index: Pointer, length: int, size: int, chunks: int, counts: Pointer) -> None:
    counts = counts + task * size
    for group in range(size):
        counts[group] = 0
    for row in range(length * task // chunks, length * (task + 1) // chunks):
        counts[index[row]] += 1


@Kernel
def _allot(_: int, counts: Pointer, size: int, chunks: int, ptr: Pointer) -> None:
    """Turns each chunk's counts into the places where its rows go."""
    place = 0
    for group in range(size):
        ptr[group] = place
        cell = group
        while cell < chunks * size:
            place, counts[cell] = place + counts[cell], place
            cell += size
    ptr[size] = place


@Kernel
def _place(task: int, index: Pointer, length: int, size: int, chunks: int, places: Pointer, order: Pointer) -> None:
    places = places + task * size
    for row in range(length * task // chunks, length * (task + 1) // chunks):
        group = index[row]
        place = places[group]
        places[group] = place + 1
        order[place] = row


@Kernel
def _expand(task: int, ptr: Pointer, size: int, span: int, index: Pointer) -> None:
    first = task * span
    last = first + span if first + span < size else size
    for group in range(first, last):
        for row in range(ptr[group], ptr[group + 1], _LANES):
            store(index + row, cast(_IDS, group), ptr[group + 1] - row)


class Segments:
    """Group `g` has the rows `order[ptr[g]:ptr[g + 1]]`, in rising order. Sorted groups have no `order`."""

    def __init__(self, ptr: np.ndarray, order: np.ndarray | None) -> None:
        self.ptr, self.order = ptr, order
        self._hubs: dict[tuple[int, int], Cuts] = {}

    def hubs(self, limit: int, piece: int) -> Cuts:
        """Cuts the groups of more than `limit` rows into pieces."""
        if (limit, piece) not in self._hubs:
            # Each of them holds a multiple of the limit.
            groups = self.ptr.searchsorted(np.arange(0, self.ptr[-1], limit), "right") - 1
            groups = np.unique(groups[self.ptr[groups + 1] - self.ptr[groups] > limit])
            self._hubs[limit, piece] = cut(groups, self.ptr[groups], self.ptr[groups + 1], piece)
        return self._hubs[limit, piece]


class Plan:
    """A checked partition. Each other form of it is derived on first use, and then kept."""

    def __init__(self, source: Array, is_pointer: bool, size: int, length: int, is_sorted: bool) -> None:
        self.size, self.length, self.is_sorted = size, length, is_sorted
        self._like = source
        self._index = None if is_pointer else source
        self._segments = Segments(memory.as_array(source).astype(np.int64, copy=False), None) if is_pointer else None
        self._counts: np.ndarray | None = None

    def index(self) -> Array:
        if self._index is None:
            index = np.empty(self.length, np.int32 if self.size < 2**31 else np.int64)
            span = ceil_div(_ROWS_PER_TASK * self.size + 1, self.length + self.size + 1)
            _expand(ceil_div(self.size, span), self.length, self._like, self.segments().ptr, self.size, span, index)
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
        tasks = ceil_div(self.length, _ROWS_PER_TASK)
        _find_bounds(tasks, self.length, self._like, self._index, self.length, self.size, ptr)
        return Segments(ptr, None)

    def _count_chunks(self) -> np.ndarray:
        # Counts and a stable sort come out the same for any number of chunks.
        chunks = min(self.length // (2 * self.size + _ROWS_PER_TASK), 16) or 1
        if chunks > 1:
            chunks = min(chunks, threads_for(self.length, not memory.is_array(self._like)))
        counts = np.empty((chunks, self.size), np.int32 if self.length < 2**31 else np.int64)
        _count(chunks, self.length, self._like, self._index, self.length, self.size, chunks, counts)
        return counts

    def _sort(self) -> Segments:
        places = self._count_chunks()
        chunks = len(places)
        ptr, order = np.empty(self.size + 1, np.int64), np.empty(self.length + 2 * ORDER_PADDING, places.dtype)
        order[self.length :] = 0
        _allot(1, 0, self._like, places, self.size, chunks, ptr)
        _place(chunks, self.length, self._like, self._index, self.length, self.size, chunks, places, order)
        return Segments(ptr, order)


def _survey(ids: Array, copy: Array = None) -> tuple[int, int, bool]:
    """Returns the lowest and highest of contiguous ids, and whether they are sorted."""
    length = ids.shape[0]
    if length == 0:
        return 0, -1, True
    tasks = ceil_div(length, _ROWS_PER_TASK)
    findings = np.empty(3 * tasks, np.int64)
    _scan(tasks, length // 2, ids, ids, length, findings, copy)
    found = findings.tolist()
    return min(found[::3]), max(found[1::3]), not any(found[2::3])


def _check_index(index: Array, size: int | None, name: str, copies: bool = False) -> Plan:
    index = memory.contiguous(index)
    copy = memory.empty(index, index.shape, "int32") if copies else None
    low, high, is_sorted = _survey(index, copy)
    if low < 0 or (size is not None and high >= size):
        _errors.check_range(memory.as_array(index), size, name)
    if size is None:
        size = high + 1
        _errors.check_inferred_size(size, index.shape[0], name)
    if copies:
        index = copy if high < 2**31 else index + 0
    return Plan(index, False, size, index.shape[0], is_sorted)


def plan_of(groups: Partition) -> Plan:
    """Checks the partition on first use."""
    if groups.plan is None:
        if groups.index is not None:
            groups.plan = _check_index(groups.index, groups.size, groups.name)
        else:
            ptr = memory.contiguous(groups.ptr)
            if _survey(ptr) != (0, groups.length, True):
                _errors.check_ptr(memory.as_array(ptr), groups.length)
            groups.plan = Plan(ptr, True, groups.size, groups.length, True)
    return groups.plan


def partition(index: Array, size: int | None, name: str, copies: bool = False) -> Partition:
    """Returns a checked partition; by default, of as many groups as the index implies. It may hold its own copy."""
    plan = _check_index(index, size, name, copies)
    groups = Partition(plan.index(), None, plan.size, plan.length, name)
    groups.plan = plan
    return groups
