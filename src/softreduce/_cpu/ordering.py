"""Puts the elements of each group in order: a quicksort that leaves alone what lies outside a window of ranks.

An element's *key* is an integer that rises with its value, followed by its position. No two are equal, so ties keep
the rows' order, and the result does not depend on the pivots.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._shapes import around, resized
from .._types import FORMATS, Array, Partition, Ranking, Window
from .jit.builder import Builder, Number, Value
from .jit.pointers import Pointer
from .loops.pieces import NO_LIMIT, PIECES_KINDS, Piece, PiecesOfTask, whole_groups
from .partitions import ORDER_PADDING, plan_of
from .runtime import memory
from .runtime.kernel import TASK_WORK, Kernel

_FEW = 16  # Elements that are ranked by comparing all pairs, which takes no unpredictable branch.
_DEEPEST = 66  # The smaller part is sorted first, so no more parts than this ever wait.
_MIXER = 0x9E3779B97F4A7C15

Key = Sequence[Value]  # Two int64, or one that holds both halves.


def _precedes(a: Key, b: Key) -> Value:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _either(condition: Value, a: Key, b: Key) -> Key:
    return [condition.select(x, y) for x, y in zip(a, b, strict=True)]


def _ordinal(x: Value, descends: Value) -> Value:
    """Returns an integer of the same width. NaN has the highest in both directions, and -0 that of 0."""
    if not x.is_float:
        return descends.select(~x, x)
    bits, highest = descends.select(0.0 - x, x + 0.0).bitcast(), 2 ** (int(x.dtype[-2:]) - 1) - 1
    return (x != x).select(highest, (bits < 0).select(bits ^ highest, bits))


class _Keys:
    """The keys of one line, in scratch memory."""

    def __init__(self, code: Builder, words: list[Pointer]) -> None:
        self._code, self._words = code, words
        self._waiting = Pointer.on_stack(code, "int64", 2 * _DEEPEST)
        self._ranks = Pointer.on_stack(code, "int64", _FEW)

    def __getitem__(self, at: Value) -> Key:
        return [each[at] for each in self._words]

    def __setitem__(self, at: Value, key: Key) -> None:
        for word, value in zip(self._words, key, strict=True):
            word[at] = value

    def sort(self, count: Value, low: Value, high: Value, result: Pointer, stride: Value) -> None:
        """Writes the positions of the ranks from `low` to `high`, and perhaps of some around them."""
        code, waiting, depth = self._code, self._waiting, self._code.variable(0)

        def push(first: Number, last: Number) -> None:
            waiting[depth.value], waiting[depth.value + 1] = first, last
            depth.value += ((high > first) & (low < last)).select(2, 0)

        push(0, count)
        for _ in code.repeat_while(lambda: depth.value > 0):
            depth.value -= 2
            first, last = waiting[depth.value], waiting[depth.value + 1]
            for is_few in code.branches(last - first <= _FEW):
                if is_few:
                    self._rank(first, last, result, stride)
                    continue
                middle = self._partition(first, last)
                is_left_larger = middle - first > last - middle
                push(*_either(is_left_larger, (first, middle), (middle, last)))
                push(*_either(is_left_larger, (middle, last), (first, middle)))

    def _pivot(self, first: Value, last: Value) -> Key:
        """Returns the median of a key from each third, at a place that no pattern in the data follows."""
        third = (last - first) // 3
        offset = first + ((((first * _MIXER) ^ last) * _MIXER).shift_in_zeros(44) * third >> 20)
        a, b, c = (self[offset + k * third] for k in range(3))
        lower, upper = _either(_precedes(a, b), a, b), _either(_precedes(a, b), b, a)
        return _either(_precedes(c, lower), lower, _either(_precedes(c, upper), c, upper))

    def _partition(self, first: Value, last: Value) -> Value:
        """Moves the keys below the pivot to the front, and returns their end. Neither part is empty."""
        pivot, end = self._pivot(first, last), self._code.variable(first)
        for at in self._code.range(first, last, is_unrolled=True):
            key = self[at]
            self[at], self[end.value] = self[end.value], key
            end.value += _precedes(key, pivot)
        return end.value

    def _rank(self, first: Value, last: Value, result: Pointer, stride: Value) -> None:
        code, keys = self._code, [(each + first).load(_FEW) for each in self._words]
        ranks = code.variable(0, "int64", _FEW)
        for at in code.range(first, last):
            ranks.value += _precedes(self[at], keys)
        self._ranks.store(ranks.value)
        for at in code.range(first, last):
            position = self[at][-1] if len(keys) > 1 else self[at][0] & (2**32 - 1)
            result[(first + self._ranks[at - first]) * stride] = position


class _Task:
    """Writes the kernel. A task has some consecutive groups of one item of the outer axis."""

    def __init__(self, words: int, has_mask: bool, has_order: bool, code: Builder, task: Value, *given: Any) -> None:
        pieces, rest = PiecesOfTask(code, *given[: len(PIECES_KINDS)]), given[len(PIECES_KINDS) :]
        self.code, self.x, self.mask, self.order, scratch, *self.results = code, *rest[:7]
        self.length, self.size, self.inner, self.descends, *self.window = rest[7:]
        self.has_mask, self.has_order, self.outer, part = has_mask, has_order, task // pieces.tasks, task % pieces.tasks
        first, last = pieces.first_of(part), pieces.first_of(part + 1)
        # All of a task's groups use the memory of its first rows, which then stays in cache.
        starts = [(self.outer * words + word) * (self.length + _FEW) + given[0][first] for word in range(words)]
        self.keys, self.is_packed = _Keys(code, [scratch + each for each in starts]), words == 1
        for piece in pieces.between(first, last):
            for column in code.range(0, self.inner):
                self._line(piece, column)

    def _line(self, piece: Piece, column: Value) -> None:
        code, inner, first_element = self.code, self.inner, self.outer * self.length * self.inner + column
        count, nans = code.variable(0), code.variable(0)
        for at in code.range(piece.start, piece.start + piece.length):
            row = self.order[at] if self.has_order else at
            if self.has_order:
                (self.x + (first_element + self.order[at + 2 * ORDER_PADDING] * inner)).prefetch()
            x = (self.x + (first_element + row * inner)).load(0)
            ordinal = _ordinal(x, self.descends != 0).to("int64")
            self.keys[count.value] = [(ordinal << 32) | row] if self.is_packed else [ordinal, row]
            is_kept = self.mask[first_element + row * inner] != 0 if self.has_mask else code.convert(True, "bool")
            count.value, nans.value = count.value + is_kept, nans.value + (is_kept & (x != x))
        (positions, counts, nan_counts), (first, last, span) = self.results, self.window
        cell, highest = (
            (self.outer * self.size + piece.group) * inner + column,
            (count.value - nans.value - 1).maximum(0),
        )
        counts[cell], nan_counts[cell] = count.value, nans.value
        low, high = (first * highest).to("int64"), (last * highest).to("int64") + span
        self.keys.sort(count.value, low, high, positions + (first_element + piece.start * inner), inner)


@functools.cache
def _kernel(format: str, words: int, has_mask: bool, order_format: str | None) -> Kernel:
    kinds = [
        *PIECES_KINDS,
        format,
        "bool",
        order_format or "int64",
        *["int64"] * 4,
        *["int"] * 4,
        "float",
        "float",
        "int",
    ]
    write = functools.partial(_Task, words, has_mask, order_format is not None)
    return Kernel(f"order {words} {has_mask} {order_format}", kinds, write)


def rank(x: Array, mask: Array | None, groups: Partition, axis: int, descends: bool, window: Window) -> Ranking[Any]:
    """Takes floats or int64."""
    (ptr, order), (outer, inner), length = plan_of(groups).segments(), around(x.shape, axis), groups.length
    shapes = (x.shape, *[resized(x.shape, axis, groups.size)] * 2)
    ranking = Ranking(*[memory.empty(x, shape, "int64") for shape in shapes])
    if not (outer and inner and groups.size):
        return ranking
    words = 1 if x.itemsize <= 4 and length < 2**32 else 2
    pieces = whole_groups(ptr, length, TASK_WORK // inner or 1, NO_LIMIT)
    kernel = _kernel(FORMATS[x.dtype], words, mask is not None, None if order is None else FORMATS[order.dtype])
    arrays = [ptr if each is None else memory.contiguous(each) for each in (x, mask, order)]  # Any will do for None.
    scratch, sizes = np.empty(outer * words * (length + _FEW), np.int64), (length, groups.size, inner, int(descends))
    kernel.run(
        outer * pieces.tasks, 4 * outer * length * inner, x, (*pieces, *arrays, scratch, *ranking, *sizes, *window)
    )
    return ranking
