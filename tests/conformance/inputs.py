"""Shapes that between them take every direction of the inner loops, at sizes around the vector widths."""

import numpy as np
import pytest

_SHORT_ROWS = [((37, n), 1) for n in (1, 2, 3, 5, 8, 9, 15, 16, 17, 24, 47)]
_ROWS = [((3, n), 1) for n in (2, 31, 33)] + [((7, n), 1) for n in (49, 64, 65, 127)]
_LONG_ROWS = [((2, 1000), 1), ((2, 4099), 1), ((300_007,), 0)]
_COLUMNS = [((50, 3), 0), ((2, 7, 15), 1), ((2, 21, 8, 8), 1), ((65, 129), 0), ((2, 300, 64), 1), ((4100, 64), 0)]

DENSE = [
    *[("float32", *each) for each in _SHORT_ROWS + _ROWS + _LONG_ROWS + _COLUMNS],
    *[("float64", *each) for each in [*_SHORT_ROWS[1::4], *_LONG_ROWS[::2], _COLUMNS[2]]],
    *[("float16", *each) for each in (_SHORT_ROWS[5], _LONG_ROWS[0])],
    *[("bfloat16", *each) for each in (_LONG_ROWS[0], _COLUMNS[2])],
]

# The dtype, the shape, the axis, the number of groups and their arrangement.
GROUPED = [
    ("float32", (500,), 0, 40, "sorted"),
    ("float32", (500,), 0, 700, "sorted"),
    ("float32", (501,), 0, 40, "unsorted"),
    ("float32", (70_000,), 0, 5, "unsorted"),
    ("float32", (90_000,), 0, 3000, "sorted hub"),
    ("float32", (2, 203, 3), 1, 20, "unsorted"),
    ("float32", (203, 8), 0, 20, "sorted"),
    ("float32", (203, 3, 5), 0, 20, "unsorted"),
    ("float32", (203, 64), 0, 20, "sorted"),
    ("float32", (5000, 61), 0, 1500, "hub"),
    ("float64", (501,), 0, 40, "unsorted"),
    ("float64", (203, 31), 0, 20, "sorted"),
    ("float16", (203, 64), 0, 20, "sorted"),
    ("bfloat16", (501,), 0, 40, "unsorted"),
]


def cases(names, table):
    return pytest.mark.parametrize(names, table, ids=["-".join(map(str, row)).replace(" ", "") for row in table])


def draw_index(random, length, size, arrangement):
    """Leaves the first, a middle and the last group empty."""
    index = random.integers(1, size - 1, length)
    if "hub" in arrangement:
        index[random.random(length) < 0.9] = size // 3
    index[index == size // 2] = 1
    return np.sort(index) if arrangement.startswith("sorted") else index
