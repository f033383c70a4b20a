"""The kernels of a stream: one folds rows into tables, and one writes the elements' results."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._program import Graph, Node, Role
from ..jit.builder import Builder, Number, Value
from ..jit.pointers import Pointer
from ..runtime.kernel import Kernel
from ..simd.evaluation import MERGES, Operands, Values, element_inputs
from ..simd.rows import clamped, load_rows, stretch
from ..simd.widths import register_lanes, rows_in
from .bundles import Bundle, bundles_of, with_bundles

_BLOCK = 16  # Vectors of rows whose index is checked, and whose terms are computed, at a time.
_AHEAD = 16


class Sizes(NamedTuple):
    """The first integers of each kernel that reads the index."""

    length: Any
    size: Any
    inner: Any
    plane: Any  # The distance between the fields of a record.
    parts: Any  # The tasks for each item of the outer axis,
    span: Any  # and the rows in each.


class _Rows:
    """One task's rows, inside a kernel."""

    def __init__(self, graph: Graph, names: list[str], width: int, code: Builder, task: Value, *given: Any) -> None:
        self.index, self._is_bad, self._checks = given[:3]
        length, self.size, inner, self.plane, parts, span = given[3 : 3 + len(Sizes._fields)]
        named = dict(zip(names, given[3 + len(Sizes._fields) :], strict=True))
        self.code, self.operands, self.inner, outer = code, Operands(code, graph, named), width or inner, task // parts
        self.first_element, self.first_cell = outer * length * self.inner, outer * self.size * self.inner
        self.start = (task % parts * span).minimum(length)
        self.stop, self.length = (self.start + span).minimum(length), length

    def blocks(self, rows: int) -> Iterator[tuple[Value, Value]]:
        """Yields the bounds of each block whose groups exist. A check here finds the index already in cache."""
        code, lanes = self.code, register_lanes(self.index.format)
        for first in code.range(self.start, self.stop, rows):
            last, is_bad = (first + rows).minimum(self.stop), code.variable(False, "bool", lanes)
            with code.when(self._checks != 0):
                for row in code.range(first, last, lanes):
                    ids = (self.index + row).load(lanes, last - row).to("int64")
                    (self.index + (row + 2 * rows)).prefetch(lanes)
                    is_bad.value |= (ids < 0) | (ids >= self.size)
            for is_skipped in code.branches(is_bad.value.any()):
                if is_skipped:
                    self._is_bad[0] = 1
                else:
                    yield first, last

    def _table(self, node: Node) -> Pointer:
        return self.operands.pointers[node.operand.name] + (self.first_cell + node.operand.field * self.plane)

    def elements(self, name: str, row: Value, column: Number = 0) -> Pointer:
        return self.operands.pointers[name] + (self.first_element + row * self.inner + column)

    def along(self, row: Value, left: Value | None, lanes: int) -> tuple[Values, Number]:
        """Returns the values of a vector of whole rows, of which `left` exist, and its number of elements."""
        width = self.inner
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
        return Values(self.operands, lambda node: self.elements(node.operand.name, row).load(self.inner))

    def across(self, row: Value, column: Value, lanes: int) -> Values:
        """Returns the values of part of one row, and asks for the tables' entries of a later one."""
        count, soon = self.inner - column, (row + _AHEAD).minimum(self.length - 1)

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


def _vectors(code: Builder, first: Value, last: Value, rows: int) -> Iterator[tuple[Value, Value | None]]:
    """Yields each vector's first row, and for the last, how many rows are left."""
    whole = last - (last - first) % rows
    for row in code.range(first, whole, rows):
        yield row, None
    with code.when(whole < last):
        yield whole, last - whole


def write_folds(graph: Graph, lanes: int, data: _Rows, task: Value) -> None:
    code, width, bundles = data.code, data.inner, bundles_of(graph, data.inner)
    rows, tables, waiting = rows_in(lanes, width), {}, {}
    for folds, name, dtype, slots in bundles:
        entries, start = data.size * (width * slots), code.convert(folds[name].start, dtype, lanes)
        tables[name] = data.operands.pointers[name] + task * entries
        for at in code.range(0, entries, lanes):
            (tables[name] + at).store(start, entries - at)
        # Terms are computed a vector at a time, but must enter the tables a row at a time.
        if not all(_is_only_loaded(each.arguments[0]) for each in folds.values()):
            waiting[name] = Pointer.on_stack(code, dtype, _BLOCK * lanes * slots)

    def terms(bundle: Bundle, values: Values, lanes: int) -> Value:
        return bundle.interleaved([values.vector(each.arguments[0], lanes) for each in bundle.folds.values()])

    for first, last in data.blocks(_BLOCK * rows):
        for row, left in _vectors(code, first, last, rows) if waiting else ():
            values = data.along(row, left, lanes)[0]
            for name in element_inputs(graph):
                data.elements(name, row, _BLOCK * lanes).prefetch(lanes)
            for each in (each for each in bundles if each.name in waiting):
                (waiting[each.name] + (row - first) * (width * each.slots)).store(terms(each, values, lanes))
        for row in code.range(first, last, is_unrolled=True):
            group, loaded = data.index[row], data.single_row(row)
            for each in bundles:
                count = width * each.slots
                if each.name in waiting:
                    term = (waiting[each.name] + (row - first) * count).load(count)
                else:
                    term = terms(each, loaded, width)
                place = tables[each.name] + group * count
                place.store(MERGES[each.folds[each.name].op](term, place.load(count)))


def _is_only_loaded(term: Node) -> bool:
    """Whether a term is a constant, or an element as it is or widened."""
    term = term.arguments[0] if term.op == "cast" else term
    is_element = term.op == "input" and term.operand.role is Role.ELEMENTS
    return term.op == "constant" or (is_element and term.operand.format == term.dtype)


def write_elements(graph: Graph, lanes: int, data: _Rows, _: Value) -> None:
    code = data.code

    def write(values: Values, row: Value, column: Number, count: Number) -> None:
        for operand, node in graph.outputs:
            data.elements(operand.name, row, column).store(values.vector(node, lanes), count)

    for first, last in data.blocks(_BLOCK * 16):
        if isinstance(data.inner, int):
            for row, left in _vectors(code, first, last, rows_in(lanes, data.inner)):
                values, count = data.along(row, left, lanes)
                write(values, row, 0, count)
            continue
        for row in code.range(first, last):
            for column in code.range(0, data.inner, lanes):
                write(data.across(row, column, lanes), row, column, data.inner - column)


Writer = Callable[[Graph, int, _Rows, Value], None]


def operands_of(write: Writer, graph: Graph, width: int) -> dict[str, str]:
    return with_bundles(graph, bundles_of(graph, width) if write is write_folds else [])


@functools.cache
def rows_kernel(write: Writer, graph: Graph, lanes: int, width: int, index_format: str) -> Kernel:
    """Takes the index, a flag for a bad one, whether to look for that, the `Sizes`, and the operands.

    A `width` of 0 stands for rows that are wider than half a register, which cannot be folded.
    """
    operands = operands_of(write, graph, width)

    def write_task(code: Builder, task: Value, *given: Any) -> None:
        write(graph, lanes, _Rows(graph, list(operands), width, code, task, *given), task)

    kinds = [index_format, "int64", *["int"] * (1 + len(Sizes._fields)), *operands.values()]
    return Kernel(f"{write.__name__} {lanes} {width} {graph.text}", kinds, write_task)
