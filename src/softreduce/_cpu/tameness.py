"""Finds out whether logits are small enough for their exponentials to need no shift."""

import numpy as np

from .._shapes import ceil_div
from .._types import Array
from . import memory
from .elementary import INF
from .kernel import Kernel
from .pointers import Pointer, load
from .settings import LANES, REAL, computed_as, register_lanes, vector_settings
from .vectors import absolute, any_lane, cast, maximum, select

_TAME = 32  # Up to this size, sums and ratios of exponentials fit float32.
_SCAN = 2**15


@Kernel
def _find_wild(task: int, x: Pointer, count: int, limit: float, found: Pointer) -> None:
    largest = cast(REAL, 0)
    for at in range(task * _SCAN, (task + 1) * _SCAN if (task + 1) * _SCAN < count else count, LANES):
        value = load(REAL, x + at, count - at)
        largest = maximum(select(value == -INF, 0.0, absolute(value)), largest)
    if any_lane(largest > limit):
        found[0] = 1


_FIND_WILD = {
    each: _find_wild.bind(**vector_settings(each, 2 * register_lanes(each))) for each in ("float32", "float64")
}


def is_tame(x: Array, scale: float) -> bool:
    """`x` is contiguous. NaN and -inf need no shift either."""
    count, found = x.nbytes // x.itemsize, np.zeros(1, np.int64)
    _FIND_WILD[computed_as(memory.FORMATS[x.dtype])](
        ceil_div(count, _SCAN), count // 4, x, x, count, _TAME / scale, found
    )
    return not found[0]
