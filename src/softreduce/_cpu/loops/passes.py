"""Runs a graph on the lines of one `Walk`: a pass for each depth of folds, and one for the elements' outputs."""

import functools
import operator
from collections.abc import Iterator, Sequence

from ..._program import Graph, Level, Node, Role, ancestors, computed_as
from ..jit.builder import Value, bits_of
from ..jit.pointers import Pointer, first_lanes
from ..simd.evaluation import MERGES, Operands, Values, line_values_in
from .keeping import is_per_line, repeated_values, values_in_scratch, writes_early
from .layout import RUN, STAGED_ROWS
from .walks import Along, Step, Strip, Walk

_MOST_SKIPPED_LANES = 8  # More lines than this are seldom all unneeded.


def count_passes(graph: Graph) -> int:
    return graph.depth + (bool(graph.element_outputs) and not writes_early(graph))


class Passes:
    """Writes the code for one vector's worth of lines.

    Args:
        strips: The operands that have a value for each element.
        input_cell: Where the lines lie in the tables that are read, and `output_cell` in those that are written.
        plane: The distance between the fields of a record.
        scratch: The address of the thread's memory, and how many elements each kept value may have there.
    """

    def __init__(
        self,
        graph: Graph,
        operands: Operands,
        walk: Walk,
        strips: dict[str, Strip],
        *,
        input_cell: Value,
        output_cell: Value,
        plane: Value,
        scratch: tuple[Value, Value],
    ) -> None:
        self.graph, self.operands, self.walk, self.code = graph, operands, walk, walk.code
        self.strips, self.input_cell, self.output_cell, self.plane = dict(strips), input_cell, output_cell, plane
        self.scratch = scratch
        self.lines = Values(operands, self._line_leaf)
        self.output_names = [each.operand.name for each in graph.element_outputs]

    def write(self) -> None:
        graph, walk, in_memory = self.graph, self.walk, dict(self.strips)
        is_staged = walk.tile.direction == "transposed" or (walk.tile.is_short and count_passes(graph) > 1)
        if is_staged:
            for name, strip in in_memory.items():
                format = "int32" if strip.data.format == "bool" else computed_as(strip.data.format)
                self.strips[name] = walk.staged(Pointer.on_stack(self.code, format, STAGED_ROWS * walk.lanes))
                if name not in self.output_names:
                    walk.stage(self.strips[name], strip)
        is_needed = None
        if graph.needed is not None and walk.line_lanes <= _MOST_SKIPPED_LANES:
            is_needed = self.lines[graph.needed].any()
        self.kept = self._places_to_keep()
        self.following = list(in_memory.values()) if is_staged and walk.tile.direction == "across" else []
        for depth, folds in enumerate(graph.passes()):
            self._fold(folds, depth, walk.length if is_needed is None else is_needed.select(walk.length, 0))
        self._write_lines()
        if graph.element_outputs and not writes_early(graph):
            for is_computed in [True] if is_needed is None else self.code.branches(is_needed):
                self._write_elements() if is_computed else self._write_zeros()
        for name in self.output_names if is_staged else ():
            walk.unstage(self.strips[name], in_memory[name])

    def _line_leaf(self, node: Node) -> Value:
        operand, walk = node.operand, self.walk
        cell = walk.column if operand.role is Role.PER_CHANNEL else self.input_cell + operand.field * self.plane
        return (self.operands.pointers[operand.name] + cell).load(walk.line_lanes, walk.columns)

    def _places_to_keep(self) -> dict[Node, Strip]:
        walk, (address, capacity), places = self.walk, self.scratch, {}
        for node in values_in_scratch(self.graph, walk.tile.is_grouped):
            places[node] = walk.staged(Pointer.at(address, node.dtype))
            address += capacity * (bits_of(node.dtype) // 8)
        for node in repeated_values(self.graph):
            if node not in places:
                places[node] = self.strips[self.output_names[0]]
        return places

    def _hoisted(self, roots: Sequence[Node]) -> dict[Node, Value]:
        """Computes what the roots need of each line, ahead of the loop."""
        walk = self.walk
        return {each: walk.spread(self.lines.vector(each, walk.line_lanes)) for each in line_values_in(roots)}

    def _elements(self, step: Step, known: dict[Node, Value], depth: int) -> Values:
        def leaf(node: Node) -> Value:
            if node.op == "position":
                return self.walk.position(step, node.dtype)
            if node.operand.role is Role.PER_POSITION:
                return self.walk.per_position(self.operands.pointers[node.operand.name], step)
            return self.walk.read(self.strips[node.operand.name], step).to(node.dtype)

        kept = {
            each: self.walk.read(at, step)
            for each, at in self.kept.items()
            if repeated_values(self.graph)[each] < depth
        }
        return Values(self.operands, leaf, known | kept)

    def _fold(self, folds: list[Node], depth: int, length: Value) -> None:
        code, walk = self.code, self.walk
        for count in [each for each in folds if each.op == "count"]:
            self.lines.known[count] = code.convert(walk.length, count.dtype, walk.line_lanes)
        for each in folds:
            if isinstance(walk, Along) and walk.width == 1 and not walk.order and (place := _single_position(each)):
                self.lines.known[each] = self._term_at(walk, each.arguments[0].arguments[1], self.lines[place])
        folds = [each for each in folds if each not in self.lines.known]
        is_last = depth == self.graph.depth - 1
        written = [each.value for each in self.graph.element_outputs if is_last and writes_early(self.graph)]
        known = self._hoisted([*[each.arguments[0] for each in folds], *written])
        totals = {each: code.variable(each.start, each.dtype, walk.lanes) for each in folds}
        in_runs = [] if walk.tile.is_short else [x for x in folds if (x.op, x.dtype) == ("sum", "float32")]
        for first, last in self._runs(length, bool(in_runs)):
            runs = totals | {each: code.variable(0, each.dtype, walk.lanes) for each in in_runs}
            for step in walk.steps(first, last):
                elements, is_inside = self._elements(step, known, depth), walk.is_inside(step)
                for strip in self.strips.values():
                    if depth == 0:
                        walk.look_ahead(strip, step)
                    elif is_last and not any(strip is each for each in self.kept.values()):
                        walk.fetch_next(strip, step)
                for strip in self.following if is_last else ():
                    walk.look_ahead(strip, step)
                for each, total in runs.items():
                    total.value = self._merged(each, elements, total.value, is_inside)
                for each, strip in self.kept.items():
                    if repeated_values(self.graph)[each] == depth:
                        walk.write(strip, step, elements.vector(each, walk.lanes))
                if written:
                    self._store(step, elements)
            for each in in_runs:
                totals[each].value += runs[each].value
        for each, total in totals.items():
            self.lines.known[each] = walk.fold(MERGES[each.op], total.value)

    def _merged(self, fold: Node, elements: Values, total: Value, is_inside: Value | None) -> Value:
        """Leaves out a sum's zeros by a mask, which costs no instruction of its own."""
        term, lanes, is_taken = fold.arguments[0], self.walk.lanes, None
        if fold.op == "sum" and term.op == "cast" and term.arguments[0].dtype == "bool":
            merged, is_taken = total + 1, elements.vector(term.arguments[0], lanes)
        else:
            if fold.op == "sum" and term.op == "where" and any(map(_is_zero, term.arguments[1:])):
                condition, if_true, if_false = elements.vector(term.arguments[0], lanes), *term.arguments[1:]
                term, is_taken = (if_true, condition) if _is_zero(if_false) else (if_false, ~condition)
            merged = MERGES[fold.op](elements.vector(term, lanes), total)
        masks = [each for each in (is_taken, is_inside) if each is not None]
        return functools.reduce(operator.and_, masks).select(merged, total) if masks else merged

    def _term_at(self, walk: Along, term: Node, position: Value) -> Value:
        """Returns a term at one position of each line, and 0 where the line does not have it."""
        rows = position.to("int64")
        is_inside = (rows >= walk.start) & (rows < walk.start + walk.length)
        known = {each: self.lines[each] for each in line_values_in([term])}
        result = self.code.variable(0, term.dtype, walk.line_lanes)
        with self.code.when(is_inside.any()):
            rows = is_inside.select(rows, walk.start)
            values = Values(self.operands, lambda node: walk.read_at(self.strips[node.operand.name], rows), known)
            result.value = is_inside.select(values.vector(term, walk.line_lanes), 0)
        return result.value

    def _runs(self, length: Value, are_short: bool) -> Iterator[tuple[Value | int, Value]]:
        if not are_short:
            yield 0, length
            return
        for first in self.code.range(0, length, RUN * self.walk.rows):
            yield first, (first + RUN * self.walk.rows).minimum(length)

    def _write_lines(self) -> None:
        walk = self.walk
        for operand, node in self.graph.line_outputs:
            value, table = self.lines.vector(node, walk.line_lanes), self.operands.pointers[operand.name]
            if operand.role is Role.FLAG:
                with self.code.when((value & first_lanes(self.code, walk.columns, walk.line_lanes)).any()):
                    table[0] = 1
            else:
                (table + (self.output_cell + operand.field * self.plane)).store(value, walk.columns)

    def _write_elements(self) -> None:
        walk, outputs = self.walk, self.graph.element_outputs
        known = self._hoisted([each.value for each in outputs])
        if self.graph.needed is not None and walk.line_lanes == 1:  # Only a line that is needed gets here.
            known[self.graph.needed] = self.code.convert(True, "bool")
        for step in walk.steps(0, walk.length):
            elements = self._elements(step, known, self.graph.depth)
            for strip in self.strips.values() if not self.graph.folds else ():
                walk.look_ahead(strip, step)
            self._store(step, elements)

    def _store(self, step: Step, elements: Values) -> None:
        """An output may replace an input, so all are computed before any is written."""
        values = [elements.vector(each.value, self.walk.lanes) for each in self.graph.element_outputs]
        for name, value in zip(self.output_names, values, strict=True):
            self.walk.write(self.strips[name], step, value)

    def _write_zeros(self) -> None:
        for step in self.walk.steps(0, self.walk.length):
            for operand, node in self.graph.element_outputs:
                self.walk.write(self.strips[operand.name], step, self.code.convert(0, node.dtype, self.walk.lanes))


def _is_zero(node: Node) -> bool:
    return node.op == "constant" and node.attribute == 0


def _single_position(fold: Node) -> Node | None:
    """For a sum that takes one element of each line, returns its position. That element can be loaded by itself."""
    term = fold.arguments[0]
    if not (fold.op == "sum" and term.op == "where" and term.arguments[0].op == "eq" and _is_zero(term.arguments[2])):
        return None
    position, place = term.arguments[0].arguments
    leaves = [each for each in ancestors([term.arguments[1]], is_per_line) if not (each.arguments or is_per_line(each))]
    reads_only_elements = all(each.op == "input" and each.operand.role is Role.ELEMENTS for each in leaves)
    return place if position.op == "position" and place.level is Level.LINE and reads_only_elements else None
