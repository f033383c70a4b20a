"""Runs a graph without sorting the rows: they pass in their own order, and meet their group's row of a table.

Each pass over the rows is a stage. Its folds go into tables for each chunk of rows, and those are then merged.
"""

import functools
import math

import numpy as np

from ..._program import DOUBTED, Graph, Stage, split
from ..._shapes import ceil_div, next_power_of_two
from ..._types import FORMATS, Array
from ..partitions import CheckedGroups
from ..runtime import memory
from ..runtime.kernel import TASK_WORK
from ..simd.widths import fits_along, lanes_across, register_lanes
from . import stream_kernels as kernels
from .bundles import bundles_of, merge_kernel, with_bundles
from .call import Call, Named, add_tables, picker, tables_of
from .stream_kernels import Sizes, Writer


class _Pass:
    """One launch over the rows, in which each item of the outer axis has `parts` tasks."""

    def __init__(self, write: Writer, graph: Graph, call: Call, *, lanes: int, width: int, parts: int) -> None:
        assert call.size is not None
        self._kernel = functools.partial(kernels.rows_kernel, write, graph, lanes, width)
        self._operands = picker(tuple(kernels.operands_of(write, graph, width)))
        span, plane = 16 * ceil_div(call.length, 16 * parts or 1), call.outer * call.size * call.inner
        self._sizes = Sizes(call.length, call.size, call.inner, plane, parts, span)
        self._tasks, self._work = call.outer * parts, call.outer * call.length * call.inner

    def run(self, operands: Named, like: Array, groups: CheckedGroups) -> None:
        index, checks = groups.unchecked_index()
        is_bad = bytearray(8)
        arguments = (index, is_bad, checks, *self._sizes, *self._operands(operands))
        self._kernel(FORMATS[index.dtype]).run(self._tasks, self._work, like, arguments)
        if checks:
            groups.finish_check(is_bad=bool(is_bad[0]))


class _Stage:
    def __init__(self, stage: Stage, call: Call, chunks: int) -> None:
        assert call.size is not None
        (partial, merge), lanes, cells = stage, register_lanes(call.format), call.size * call.inner
        self._fold, bundles = None, bundles_of(partial, call.inner)
        if partial:
            wide = max(lanes, next_power_of_two(call.inner))
            self._fold = _Pass(kernels.write_folds, partial, call, lanes=wide, width=call.inner, parts=chunks)
        self._bundles = [(each.name, call.outer * chunks * cells * each.slots, each.dtype) for each in bundles]
        self._merge, self._tables = merge_kernel(merge, partial, lanes, call.inner), tables_of(merge)
        self._operands, self._cells = picker(tuple(with_bundles(merge, bundles))), call.outer * cells
        self._integers = (cells, chunks, self._cells)
        self._tasks, self._work = call.outer * ceil_div(cells, TASK_WORK), (chunks + 1) * self._cells

    def run(self, operands: Named, like: Array, groups: CheckedGroups) -> None:
        for name, length, format in self._bundles:
            operands[name] = np.empty(length, format)
        if self._fold:
            self._fold.run(operands, like, groups)
        add_tables(operands, self._tables, self._cells)
        self._merge.run(self._tasks, self._work, like, self._integers + self._operands(operands))


class Stream:
    """A graph with folds needs narrow rows. Without any, this is the loop that gathers."""

    def __init__(self, call: Call) -> None:
        assert call.size is not None
        length, inner, format = call.length, call.inner, call.format
        self._copied = [name for name, strides in call.strides.items() if strides is not None]
        # Each chunk of rows has tables of its own, so it must have rows enough to pay for them.
        affordable = min(math.isqrt(4 * length // (3 * call.size)), length * inner // (2 * TASK_WORK), 16 // call.outer)
        chunks = 1 << max(affordable.bit_length() - 1, 0)
        stages, final = split(call.graph, False)
        self._stages = [_Stage(each, call, chunks) for each in stages]
        is_along, parts = fits_along(format, inner), ceil_div(length * inner, TASK_WORK)
        lanes = register_lanes(format) if is_along else lanes_across(format, inner)
        self._final = final and _Pass(
            kernels.write_elements, final, call, lanes=lanes, width=inner * is_along, parts=parts
        )

    def run(self, operands: Named, like: Array, groups: CheckedGroups, _: None) -> None:
        for name in self._copied:
            operands[name] = memory.contiguous(operands[name])
        for stage in self._stages:
            stage.run(operands, like, groups)
        if self._final and not operands.get(DOUBTED.name, b"\0")[0]:
            self._final.run(operands, like, groups)
