"""Shares groups out among tasks, and cuts those that are too long for one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._shapes import ceil_div
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer

LINE_COST = 8  # What starting a line costs, in rows.
NO_LIMIT = 2**62


class Pieces(NamedTuple):
    """Piece `p` has the rows from `bounds[p]` to `bounds[p + gap]`, and belongs to the group `owners[p]`.

    Whole groups have no owners, and pass their bounds again in that place.
    """

    bounds: np.ndarray
    owners: np.ndarray
    skipped: bytearray  # Set if a piece was left out,
    longest: int  # for being longer than this.
    has_owners: int
    gap: int
    total: int
    tasks: int


PIECES_KINDS = ["int64"] * 3 + ["int"] * 5


class Hubs(NamedTuple):
    """The groups that are too long for one task, cut into pieces."""

    groups: np.ndarray
    firsts: np.ndarray  # The first piece of each, and then their number.
    bounds: np.ndarray  # The starts of the pieces, followed by their stops.
    owners: np.ndarray

    def pieces(self, per_task: int) -> Pieces:
        count = len(self.owners)
        return Pieces(self.bounds, self.owners, bytearray(8), NO_LIMIT, 1, count, count, ceil_div(count, per_task))

    def lines_of_pieces(self) -> Pieces:
        """Returns one line for each hub, whose rows are its pieces."""
        count = len(self.groups)
        return Pieces(self.firsts, self.groups, bytearray(8), NO_LIMIT, 1, 1, count, ceil_div(count, 16))


def whole_groups(ptr: np.ndarray, length: int, task_rows: int, longest: int) -> Pieces:
    size = len(ptr) - 1
    return Pieces(
        ptr, ptr, bytearray(8), longest, 0, 1, size, min(size, ceil_div(length + LINE_COST * size, task_rows))
    )


def find_hubs(ptr: np.ndarray, longest: int, piece: int) -> Hubs:
    groups = ptr.searchsorted(np.arange(0, ptr[-1], longest), "right") - 1  # Each holds a multiple of the limit.
    groups = np.unique(groups[ptr[groups + 1] - ptr[groups] > longest]).astype(np.int64)
    starts, stops = ptr[groups], ptr[groups + 1]
    counts = (stops - starts + piece - 1) // piece
    firsts = np.concatenate([[0], counts.cumsum()])
    piece_starts = (starts - firsts[:-1] * piece).repeat(counts) + np.arange(firsts[-1]) * piece
    piece_stops = np.minimum(piece_starts + piece, stops.repeat(counts))
    return Hubs(groups, firsts, np.concatenate([piece_starts, piece_stops]), groups.repeat(counts))


class Piece(NamedTuple):
    number: Value
    group: Value
    start: Value
    length: Value


class PiecesOfTask:
    """One task's share of `Pieces`, inside a kernel. All tasks get about the same work."""

    def __init__(
        self,
        code: Builder,
        bounds: Pointer,
        owners: Pointer,
        skipped: Pointer,
        longest: Value,
        has_owners: Value,
        gap: Value,
        total: Value,
        tasks: Value,
    ) -> None:
        self._code, self._bounds, self._owners, self._skipped = code, bounds, owners, skipped
        self._longest, self._has_owners, self._gap = longest, has_owners, gap
        self.total, self.tasks = total, tasks

    def first_of(self, part: Value) -> Value:
        code, bounds = self._code, self._bounds
        wanted = (bounds[self.total - 1 + self._gap] + self.total * LINE_COST) // self.tasks * part
        low, high = (
            code.variable((part == self.tasks).select(self.total, 0)),
            code.variable((part == 0).select(0, self.total)),
        )
        for _ in code.repeat_while(lambda: low.value < high.value):
            middle = (low.value + high.value) >> 1
            is_before = bounds[middle] + middle * LINE_COST < wanted
            low.value, high.value = is_before.select(middle + 1, low.value), is_before.select(high.value, middle)
        return low.value

    def between(self, first: Value, last: Value) -> Iterator[Piece]:
        for number in self._code.range(first, last):
            start = self._bounds[number]
            length = self._bounds[number + self._gap] - start
            for is_too_long in self._code.branches(length > self._longest):
                if is_too_long:
                    self._skipped[0] = 1
                else:
                    yield Piece(number, (self._has_owners != 0).select(self._owners[number], number), start, length)
