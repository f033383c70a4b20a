"""Runs a graph without sorting the rows: they pass in their own order, and meet their group's row of a table.

Each pass over the rows is a stage. Its folds go into one table for each chunk of rows, and those are then merged.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..._program import Graph, Node, Role, split
from ..._shapes import ceil_div, next_power_of_two
from ..._types import FORMATS, Array
from ..jit.builder import Builder, Number, Value
from ..jit.pointers import Pointer
from ..partitions import CheckedGroups
from ..runtime import memory
from ..runtime.kernel import TASK_WORK, Kernel, kinds_of
from ..simd.evaluation import MERGES, Operands, Values, element_inputs
from ..simd.rows import clamped, load_rows, stretch
from ..simd.widths import fits_along, lanes_across, register_lanes, rows_in
from .call import Call, Named, add_tables, tables_of
from .sweep import getter, merge_of

_BLOCK = 16  # Vectors of terms that wait in scratch memory, for each fold.
_AHEAD = 16


class _Rows:
    """The rows of one item of the outer axis, inside a kernel."""

    def __init__(
        self, operands: Operands, index: Pointer, outer: Value, shape: tuple[Value, Value, Number, Value]
    ) -> None:
        self.operands, self.code, self.index = operands, operands.code, index
        length, size, self.inner, self.plane = shape
        self.first_element, self.first_cell = outer * length * self.inner, outer * size * self.inner

    def _table(self, node: Node) -> Pointer:
        return self.operands.pointers[node.operand.name] + (self.first_cell + node.operand.field * self.plane)

    def elements(self, name: str, row: Value, column: Number = 0) -> Pointer:
        return self.operands.pointers[name] + (self.first_element + row * self.inner + column)

    def along(self, row: Value, left: Value | None, lanes: int) -> tuple[Values, Number]:
        """Returns the values of a vector of whole rows, of which `left` exist, and its number of elements."""
        width = self.inner
        assert isinstance(width, int)
        rows = rows_in(lanes, width)
        count = rows * width if left is None else left * width
        groups = [self.index[row + k] for k in clamped(left, rows)]

        def leaf(node: Node) -> Value:
            if node.op == "position":
                return self.code.vector([k // width for k in range(lanes)], node.dtype) + row
            if node.operand.role is Role.ELEMENTS:
                return self.elements(node.operand.name, row).load(lanes, count, is_often_short=True)
            if node.operand.role is Role.PER_POSITION:
                return stretch((self.operands.pointers[node.operand.name] + row).load(rows, left), width, lanes)
            return load_rows(self._table(node), groups, width, lanes)

        return Values(self.operands, leaf), count

    def single_row(self, row: Value) -> Values:
        """Returns the values of one narrow row, which may not depend on its group."""
        width = self.inner
        assert isinstance(width, int)
        return Values(self.operands, lambda node: self.elements(node.operand.name, row).load(width))

    def across(self, row: Value, soon: Value, column: Value, lanes: int) -> Values:
        """Returns the values of part of one row, and asks for the tables' entries of the row `soon`."""
        count = self.inner - column

        def leaf(node: Node) -> Value:
            if node.op == "position":
                return row.to(node.dtype)
            if node.operand.role is Role.ELEMENTS:
                return self.elements(node.operand.name, row, column).load(lanes, count)
            if node.operand.role is Role.PER_POSITION:
                return (self.operands.pointers[node.operand.name] + row).load(0)
            (self._table(node) + (self.index[soon] * self.inner + column)).prefetch(lanes)
            return (self._table(node) + (self.index[row] * self.inner + column)).load(lanes, count)

        return Values(self.operands, leaf)


def _kernel(write: Callable[..., None], graph: Graph, lanes: int, width: int, index_format: str) -> Kernel:
    kinds = [index_format, *["int"] * 5, *kinds_of(graph)]
    description = f"{write.__name__} {lanes} {width} {graph.text}"
    return Kernel(description, kinds, functools.partial(write, graph, lanes, width))


_kernel = functools.cache(_kernel)


def _write_folds(graph: Graph, lanes: int, width: int, code: Builder, task: Value, index: Pointer, *given: Any) -> None:
    length, size, _, plane, chunks = given[:5]
    operands, rows, cells = Operands(code, graph, given[5:]), rows_in(lanes, width), size * width
    data = _Rows(operands, index, task // chunks, (length, size, width, plane))
    start, stop = length * (task % chunks) // chunks, length * (task % chunks + 1) // chunks
    tables = {fold: operands.pointers[operand.name] + task * cells for operand, fold in graph.outputs}
    for cell in code.range(0, cells, lanes):
        for fold, table in tables.items():
            (table + cell).store(code.convert(fold.start, fold.dtype, lanes), cells - cell)
    # Terms are computed a vector at a time, but must enter the tables a row at a time.
    computed = [fold for fold in tables if not _is_only_loaded(fold.arguments[0])]
    waiting = {fold: Pointer.on_stack(code, fold.dtype, _BLOCK * lanes) for fold in computed}
    for first in code.range(start, stop, _BLOCK * rows):
        last = (first + _BLOCK * rows).minimum(stop)
        for row, left in _vectors(code, first, last, rows) if waiting else ():
            values = data.along(row, left, lanes)[0]
            for name in element_inputs(graph):
                data.elements(name, row, _BLOCK * lanes).prefetch(lanes)
            for fold, terms in waiting.items():
                (terms + (row - first) * width).store(values.vector(fold.arguments[0], lanes))
        for row in code.range(first, last, is_unrolled=True):
            cell, loaded = index[row] * width, data.single_row(row)
            for fold, table in tables.items():
                if fold in waiting:
                    term = (waiting[fold] + (row - first) * width).load(width)
                else:
                    term = loaded.vector(fold.arguments[0], width)
                (table + cell).store(MERGES[fold.op](term, (table + cell).load(width)))


def _is_only_loaded(term: Node) -> bool:
    """Whether a term is a constant, or an element as it is or widened."""
    term = term.arguments[0] if term.op == "cast" else term
    is_element = term.op == "input" and term.operand.role is Role.ELEMENTS
    return term.op == "constant" or (is_element and term.operand.format == term.dtype)


def _vectors(code: Builder, first: Value, last: Value, rows: int) -> Iterator[tuple[Value, Value | None]]:
    """Yields each vector's first row, and for the last, how many rows are left."""
    whole = last - (last - first) % rows
    for row in code.range(first, whole, rows):
        yield row, None
    with code.when(whole < last):
        yield whole, last - whole


def _write_elements(
    graph: Graph, lanes: int, width: int, code: Builder, task: Value, index: Pointer, *given: Any
) -> None:
    """A `width` of 0 stands for rows that are wider than half a register."""
    length, size, inner, plane, span = given[:5]
    operands, spans = Operands(code, graph, given[5:]), (length + span - 1) // span
    data = _Rows(operands, index, task // spans, (length, size, width or inner, plane))
    start = task % spans * span
    stop = (start + span).minimum(length)

    def write(values: Values, row: Value, column: Number, count: Number) -> None:
        for operand, node in graph.outputs:
            data.elements(operand.name, row, column).store(values.vector(node, lanes), count)

    if width:
        for row, left in _vectors(code, start, stop, rows_in(lanes, width)):
            values, count = data.along(row, left, lanes)
            write(values, row, 0, count)
        return
    for row in code.range(start, stop):
        soon = (row + _AHEAD).minimum(length - 1)
        for column in code.range(0, inner, lanes):
            write(data.across(row, soon, column, lanes), row, column, inner - column)


class _Launch:
    def __init__(
        self, write: Callable[..., None], graph: Graph, lanes: int, width: int, integers: tuple[int, ...]
    ) -> None:
        self._kernel = functools.partial(_kernel, write, graph, lanes, width)
        self._integers, self._operands = integers, getter(graph)

    def run(self, tasks: int, work: int, like: Array, index: Array, operands: Named) -> None:
        self._kernel(FORMATS[index.dtype]).run(tasks, work, like, (index, *self._integers, *self._operands(operands)))


class Stream:
    """A graph with folds needs narrow rows. Without any, this is the loop that gathers."""

    def __init__(self, call: Call) -> None:
        assert call.size is not None
        outer, length, inner, size, format = call.outer, call.length, call.inner, call.size, call.format
        sizes, self._work = (length, size, inner, outer * size * inner), outer * length * inner
        self._copied = [name for name, strides in call.strides.items() if strides is not None]
        # Each chunk of rows has tables of its own, so it must have rows enough to pay for them.
        affordable = min(length // (3 * size), length * inner // (2 * TASK_WORK), 16 // outer)
        chunks = 1 << max(affordable.bit_length() - 1, 0)
        self._fold_tasks, self._cells = outer * chunks, outer * chunks * size * inner
        stages, final = split(call.graph, False)
        lanes = max(register_lanes(format), next_power_of_two(inner))
        self._stages = [
            (
                partial and _Launch(_write_folds, partial, lanes, inner, (*sizes, chunks)),
                tables_of(partial) if partial else [],
                merge_of(merge, format, outer, chunks, size * inner),
            )
            for partial, merge in stages
        ]
        span, is_along = 16 * ceil_div(TASK_WORK, 16 * inner), fits_along(format, inner)
        lanes = register_lanes(format) if is_along else lanes_across(format, inner)
        self._final = final and _Launch(_write_elements, final, lanes, inner * is_along, (*sizes, span))
        self._final_tasks = outer * ceil_div(length, span)

    def run(self, operands: Named, like: Array, groups: CheckedGroups, _: None) -> None:
        for name in self._copied:
            operands[name] = memory.contiguous(operands[name])
        index = groups.index()
        for fold, tables, merge in self._stages:
            if fold:
                add_tables(operands, tables, self._cells)
                fold.run(self._fold_tasks, self._work, like, index, operands)
            merge.run(operands, like)
        if self._final and not operands.get("doubted", b"\0")[0]:
            self._final.run(self._final_tasks, self._work, like, index, operands)
