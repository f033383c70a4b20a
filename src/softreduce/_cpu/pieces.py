"""Shares groups out among tasks, and cuts those that are too long for one."""

import functools
from typing import NamedTuple

import numpy as np

from .._shapes import ceil_div
from .compiler import jitted
from .pointers import Pointer

LINE_COST = 8  # What starting a line costs, in rows.


class Pieces(NamedTuple):
    """Piece `p` has the rows from `bounds[p]` to `bounds[p + gap]`."""

    bounds: Pointer
    gap: int
    count: int  # type: ignore[assignment]
    tasks: int
    longest: int  # Longer ones are left out,
    skipped: Pointer = None  # which sets this flag.


class Cuts(NamedTuple):
    bounds: np.ndarray  # The starts of the pieces, followed by their stops.
    owners: np.ndarray  # The group of each piece.
    firsts: np.ndarray  # The first piece of each group, and then their number.

    def pieces(self, per_task: int) -> Pieces:
        count = len(self.owners)
        return Pieces(self.bounds, count, count, ceil_div(count, per_task), 2**62)


def whole_groups(ptr: np.ndarray, length: int, task_rows: int, longest: int) -> Pieces:
    size = len(ptr) - 1
    return Pieces(
        ptr, 1, size, min(size, ceil_div(length + LINE_COST * size, task_rows)), longest, np.zeros(1, np.int64)
    )


@jitted
def first_piece(pieces: Pieces, part: int) -> int:
    """Returns where a task's pieces start, so that all tasks have about the same work."""
    low, high = 0, pieces.count
    if part == 0 or part == pieces.tasks:
        return high if part else low
    wanted = (pieces.bounds[high - 1 + pieces.gap] + high * LINE_COST) // pieces.tasks * part
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pieces.bounds[middle] + middle * LINE_COST < wanted else (low, middle)
    return low


def cut(groups: np.ndarray, starts: np.ndarray, stops: np.ndarray, piece: int) -> Cuts:
    counts = (stops - starts + piece - 1) // piece
    firsts = np.concatenate([[0], counts.cumsum()])
    piece_starts = (starts - firsts[:-1] * piece).repeat(counts) + np.arange(firsts[-1]) * piece
    piece_stops = np.minimum(piece_starts + piece, stops.repeat(counts))
    return Cuts(np.concatenate([piece_starts, piece_stops]), groups.repeat(counts), firsts)


@functools.lru_cache(maxsize=16)
def cut_axis(length: int, piece: int) -> Cuts:
    return cut(np.array([0]), np.array([0]), np.array([length]), piece)
