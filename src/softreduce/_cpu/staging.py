"""Copies a short line between its operand and scratch memory, one whole vector for each step.

Short rows are transposed, so that each lane serves a row of its own. Columns are copied because their strides are
often powers of two, and would evict one another between the passes.
"""

from .compiler import jitted, setting
from .lines import Line, Strip
from .pointers import Pointer, load, prefetch, store
from .rows import load_columns, store_columns
from .settings import LANES, REAL

TRANSPOSED = setting("TRANSPOSED")
NARROW = setting("NARROW")  # The length of transposed rows, if it is below 4.


@jitted
def _last_four(line: Line, step: int) -> int:
    """Lets a row's last four columns overlap the ones before, which is cheaper than a mask."""
    return line.steps - 4 if step > line.steps - 4 and not NARROW else step


@jitted
def stage(stage: Pointer, strip: Strip, line: Line) -> None:
    if not TRANSPOSED:
        for step in range(line.steps):
            row = strip.data + (line.start + step) * strip.stride
            prefetch(REAL, row + LANES)
            store(stage + step * LANES, load(REAL, row, line.columns))
    elif line.columns == LANES:
        for first in range(0, line.steps, 4):
            step = _last_four(line, first)
            columns = load_columns(REAL, strip.data + step, strip.stride, NARROW or 4)
            for k in range(4):
                store(stage + (step + k) * LANES, columns[k])
    else:
        for lane in range(LANES):
            for step in range(line.steps):
                stage[step * LANES + lane] = strip.data[lane * strip.stride + step] if lane < line.columns else 0


@jitted
def unstage(stage: Pointer, strip: Strip, line: Line) -> None:
    if not TRANSPOSED:
        for step in range(line.steps):
            row = strip.data + (line.start + step) * strip.stride
            prefetch(REAL, row + LANES)
            store(row, load(REAL, stage + step * LANES), line.columns)
    elif line.columns == LANES:
        for first in range(0, line.steps, 4):
            step = _last_four(line, first)
            at = stage + step * LANES
            columns = (load(REAL, at), load(REAL, at + LANES), load(REAL, at + 2 * LANES), load(REAL, at + 3 * LANES))
            store_columns(strip.data + step, strip.stride, columns, NARROW or 4)
    else:
        for lane in range(line.columns):
            for step in range(line.steps):
                strip.data[lane * strip.stride + step] = stage[step * LANES + lane]
