"""Accumulates a graph's main fold straight in its result.

Each task owns a range of groups and takes their rows in order, so memory is read forwards, nothing is sorted, and
the bits do not depend on how many tasks there are.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._program import Graph, Node, Role, ancestors
from ..._shapes import ceil_div
from ..._types import FORMATS, Array
from ..jit.builder import Builder, Number, Value, bits_of
from ..jit.pointers import Pointer
from ..partitions import CheckedGroups, order_format
from ..runtime import memory
from ..runtime.kernel import Kernel, kinds_of
from ..runtime.threads import threads_for
from ..simd.evaluation import MERGES, Operands, Values, element_inputs
from ..simd.widths import register_lanes
from .call import Call, Named, getter
from .sweep import Sweep

SAMPLES = 128
SMALL = 2**18  # Elements for which the launches of a sort cost more than it saves.
_RUN = 128  # Rows that a float32 sum may take before it moves on to float64.
_SHORT_ROW = 16
_AHEAD = 12
_BLOCK = 2048  # Rows that are sifted at a time.


@functools.cache
def can_scatter(graph: Graph) -> bool:
    """Whether there is one result, from one sum or maximum of the elements' own values and perhaps their count.

    A float64 sum, such as that of their weights, may stand in for the count.
    """
    folds = [each for each in graph.folds if each.op != "count"]
    return (
        len(graph.outputs) == graph.depth == 1
        and [(each.op, each.dtype) for each in folds[1:]] in ([], [("sum", "float64")])
        and bool(folds)
        and folds[0].op in ("sum", "max")
        and not graph.element_outputs
        and bool(element_inputs(graph))
        and all(each.role in (Role.ELEMENTS, Role.PER_POSITION, Role.NUMBER) for each in graph.inputs)
        and all(each.op != "position" for each in graph.nodes)
    )


def _fold_and_term(graph: Graph) -> tuple[Node, Node]:
    """A wide sum of float32 is taken in float32, in runs that then move on to float64."""
    fold = next(each for each in graph.folds if each.op != "count")
    term = fold.arguments[0]
    return fold, term.arguments[0] if term.op == "cast" and term.arguments[0].dtype == "float32" else term


@functools.cache
def _shares_of(graph: Graph) -> tuple[Node | None, bool]:
    """Returns the sum that stands in for the count, and whether it differs between the columns of a row."""
    shares = next((each for each in graph.folds if each.op == "sum" and each is not _fold_and_term(graph)[0]), None)
    inputs = [each for each in ancestors(filter(None, [shares])) if each.op == "input"]
    return shares, any(each.operand.role is Role.ELEMENTS for each in inputs)


@functools.cache
def _has_spills(graph: Graph) -> bool:
    fold, term = _fold_and_term(graph)
    return (fold.op, term.dtype) == ("sum", "float32")


@functools.cache
def _fits_in_result(graph: Graph) -> bool:
    return bits_of(_fold_and_term(graph)[1].dtype) == bits_of(graph.outputs[0].operand.format)


def _first_group(code: Builder, index: Pointer, length: Value, size: Value, part: Value, parts: Value) -> Value:
    """Returns where a task's groups start, so that all get about as many of a sample of the rows."""
    low, high = code.variable((part == parts).select(size, 0)), code.variable((part == 0).select(0, size))
    for _ in code.repeat_while(lambda: low.value < high.value):
        middle, below = (low.value + high.value) >> 1, code.variable(0)
        for sample in code.range(0, SAMPLES):
            below.value += index[length * sample // SAMPLES] < middle
        is_before = below.value * parts < SAMPLES * part
        low.value, high.value = is_before.select(middle + 1, low.value), is_before.select(high.value, middle)
    return low.value


class _Task:
    """Writes the kernel. `state` has two words: how many groups have spilled, and whether a run overflowed."""

    def __init__(self, graph: Graph, lanes: int, width: int, code: Builder, task: Value, *given: Any) -> None:
        self.graph, self.lanes, self.width, self.code = graph, lanes, width, code
        self.index, table, counts, shares, self.spills, slots, self.state, length, size, inner, parts = given[:11]
        self.operands, (self.fold, self.term) = Operands(code, graph, given[11:]), _fold_and_term(graph)
        self.has_spills, self.inner, outer = _has_spills(graph), width or inner, task // parts
        self.table, self.counts, self.slots = (
            table + outer * size * self.inner,
            counts + outer * size,
            slots + outer * size,
        )
        self.result = self.operands.pointers[graph.outputs[0].operand.name] + outer * size * self.inner
        self.share, self.has_wide_shares = _shares_of(graph)
        self.share_width = self.inner if self.has_wide_shares else 1
        self.shares = shares + outer * size * self.share_width
        self.first_element = outer * length * self.inner
        self.low, self.high = (_first_group(code, self.index, length, size, task % parts + k, parts) for k in (0, 1))
        self._clear()
        self._accumulate(length)
        self._finish()

    def _columns(self) -> Iterator[tuple[Number, Value | None]]:
        """Short rows get a type of their own, since a masked store would delay the next load from near it."""
        if self.width:
            yield 0, None
        else:
            for column in self.code.range(0, self.inner, self.lanes):
                yield column, self.inner - column

    def _clear(self) -> None:
        tables = [(self.table, self.inner, self.fold.start), (self.counts, 1, 0), (self.shares, self.share_width, 0)]
        for pointer, width, start in tables if self.share else tables[:-1]:
            if start == 0:
                (pointer + self.low * width).clear((self.high - self.low) * width)
                continue
            values = self.code.convert(start, pointer.stored, register_lanes(pointer.stored))
            for at in self.code.range(self.low * width, self.high * width, values.lanes):
                (pointer + at).store(values, self.high * width - at)

    def _accumulate(self, length: Value) -> None:
        code, index, rows = self.code, self.index, Pointer.on_stack(self.code, "int64", _BLOCK + _AHEAD + 1)
        largest = code.variable(0, "float32", self.lanes)
        for first in code.range(0, length, _BLOCK):
            found = code.variable(0)
            for row in code.range(first, (first + _BLOCK).minimum(length)):
                rows[found.value] = row
                found.value += (index[row] >= self.low) & (index[row] < self.high)  # A branch would be mispredicted.
            for k in code.range(found.value, found.value + _AHEAD):
                rows[k] = first
            for k in code.range(0, found.value):
                row, soon = rows[k], rows[k + _AHEAD]
                group, group_soon = index[row], index[soon]
                for column, count in self._columns():
                    for name in element_inputs(self.graph):
                        self._elements(name, soon, column).prefetch(self.lanes)
                    (self.table + (group_soon * self.inner + column)).prefetch(self.lanes)
                    values = Values(self.operands, functools.partial(self._leaf, row, column, count))
                    place = self.table + (group * self.inner + column)
                    total = MERGES[self.fold.op](values.vector(self.term, self.lanes), place.load(self.lanes, count))
                    place.store(total, count)
                    if self.has_spills:
                        largest.value = total.intrinsic("fabs").maximum(largest.value)
                    if self.share and self.has_wide_shares:
                        (self.shares + (group_soon * self.inner + column)).prefetch(self.lanes)
                        term = values.vector(self.share.arguments[0], self.lanes)
                        (self.shares + (group * self.inner + column)).store(
                            self._share(group, column, count) + term, count
                        )
                if self.share and not self.has_wide_shares:
                    values = Values(self.operands, functools.partial(self._leaf, row, 0, None))
                    self.shares[group] += values[self.share.arguments[0]]
                if self.has_spills or any(each.op == "count" for each in self.graph.folds):
                    self.counts[group] = seen = self.counts[group] + 1
                if self.has_spills:
                    with code.when(seen % _RUN == 0):
                        self._spill(group, is_first=seen == _RUN)
        if self.has_spills:
            with code.when((largest.value == math.inf).any()):
                self.state[1] = 1

    def _share(self, group: Value, column: Number, count: Value | None) -> Value:
        if not self.has_wide_shares:
            return self.shares[group]
        return (self.shares + (group * self.inner + column)).load(self.lanes, count)

    def _elements(self, name: str, row: Value, column: Number) -> Pointer:
        return self.operands.pointers[name] + (self.first_element + row * self.inner + column)

    def _leaf(self, row: Value, column: Number, count: Value | None, node: Node) -> Value:
        if node.operand.role is Role.PER_POSITION:
            return (self.operands.pointers[node.operand.name] + row).load(0)
        return self._elements(node.operand.name, row, column).load(self.lanes, count)

    def _spill(self, group: Value, is_first: Value) -> None:
        with self.code.when(is_first):
            self.slots[group] = self.state.fetch_add(1)
        for column, count in self._columns():
            run, wide = (
                self.table + (group * self.inner + column),
                self.spills + (self.slots[group] * self.inner + column),
            )
            wide.store(
                is_first.select(0, wide.load(self.lanes, count)) + run.load(self.lanes, count).to("float64"), count
            )
            run.store(self.code.convert(0, "float32", self.lanes), count)

    def _finish(self) -> None:
        code, result = self.code, self.graph.outputs[0].value
        is_done = result is self.fold and _fits_in_result(self.graph)
        high = (self.state.fetch_add(0) == 0).select(self.low, self.high) if is_done else self.high
        for group in code.range(self.low, high):
            seen = self.counts[group]
            for has_spilled in code.branches(seen >= _RUN) if self.has_spills else [False]:
                for column, count in self._columns() if has_spilled or not is_done else ():
                    cell = group * self.inner + column
                    total = (self.table + cell).load(self.lanes, count).to(self.fold.dtype)
                    if has_spilled:
                        total += (self.spills + (self.slots[group] * self.inner + column)).load(self.lanes, count)
                    known = {each: total if each is self.fold else seen.to(each.dtype) for each in self.graph.folds}
                    if self.share:
                        known[self.share] = self._share(group, column, count)
                    (self.result + cell).store(
                        Values(self.operands, known.__getitem__, known).vector(result, self.lanes), count
                    )


@functools.cache
def _kernel(graph: Graph, lanes: int, width: int, index_format: str, count_format: str) -> Kernel:
    tables = [index_format, _fold_and_term(graph)[1].dtype, count_format, "float64", "float64", "int64", "int64"]
    kinds = [*tables, *["int"] * 4, *kinds_of(graph)]
    return Kernel(f"scatter {lanes} {width} {graph.text}", kinds, functools.partial(_Task, graph, lanes, width))


class Scatter:
    def __init__(self, call: Call) -> None:
        assert call.size is not None
        graph, lanes = call.graph, register_lanes(call.format)
        self._sizes, self._count_format = (call.outer, call.length, call.size, call.inner), order_format(call.length)
        width = call.inner if call.inner <= _SHORT_ROW else 0
        self._kernel = functools.partial(_kernel, graph, width or lanes, width)
        self._table_format = None if _fits_in_result(graph) else _fold_and_term(graph)[1].dtype
        self._result, self._operands, self._has_spills = (
            graph.outputs[0].operand.name,
            getter(graph),
            _has_spills(graph),
        )
        self._copied = [name for name, strides in call.strides.items() if strides is not None]
        share, is_wide = _shares_of(graph)
        self._share_width = 0 if share is None else call.inner if is_wide else 1
        self._contiguous_call = call._replace(strides={})

    def run(self, operands: Named, like: Array, groups: CheckedGroups, _: None) -> None:
        for name in self._copied:
            operands[name] = memory.contiguous(operands[name])
        (outer, length, size, inner), index = self._sizes, groups.index()
        table = np.empty(outer * size * inner, self._table_format) if self._table_format else operands[self._result]
        counts, state = np.empty(outer * size, self._count_format), bytearray(16)
        spills: object = state  # Any memory will do where nothing can spill.
        slots: object = state
        shares = np.empty(outer * size * self._share_width) if self._share_width else state
        if self._has_spills and length >= _RUN:
            spills, slots = np.empty(outer * (length // _RUN) * inner), np.empty(outer * size, np.int64)
        work = outer * (length + size) * inner // 2
        work = work if work > SMALL // 2 else 0  # Sifting the rows for a second thread would not pay.
        # Every task reads the whole index, so more of them than a row has elements would gain nothing.
        parts = min(ceil_div(threads_for(work, not memory.is_array(like))[0], outer), inner + 1)
        arguments = (
            index,
            table,
            counts,
            shares,
            spills,
            slots,
            state,
            length,
            size,
            inner,
            parts,
            *self._operands(operands),
        )
        self._kernel(FORMATS[index.dtype], self._count_format).run(outer * parts, work, like, arguments)
        if state[8]:  # A float32 run overflowed, where a wide sum might not.
            Sweep(self._contiguous_call).run(operands, like, groups, None)
