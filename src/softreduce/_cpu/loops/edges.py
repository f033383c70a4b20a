"""Runs a graph over edges, with no temporary of `edges x heads x channels`.

Edges are walked group by group, so that only the source's row is fetched at random. A vector holds several whole
heads, or part of one.
"""

import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._program import Graph, Node, Output, Role, graph_of, split
from ..._shapes import ceil_div, next_power_of_two
from ..._types import FORMATS, Array
from ..jit.builder import Builder, Number, Value
from ..jit.pointers import first_lanes
from ..partitions import ORDER_PADDING, CheckedGroups, order_format
from ..runtime import memory
from ..runtime.kernel import TASK_WORK, Kernel, kinds_of
from ..simd.evaluation import MERGES, Operands, Values, line_values_in
from ..simd.rows import fold_within_rows, stretch
from ..simd.widths import MOST_REGISTERS, register_lanes
from .call import Call, Named, add_tables, getter, tables_of
from .layout import RUN
from .pieces import PIECES_KINDS, Piece, Pieces, PiecesOfTask, find_hubs, whole_groups
from .sweep import merge_hubs

_LONGEST, _PIECE = RUN * RUN, 16 * RUN
_MOST_TASKS = 512
_SOURCES_AHEAD = ORDER_PADDING // 2  # The source's number must have arrived before its row can be asked for.


class _Tile(NamedTuple):
    heads: int  # In a vector.
    width: int  # Lanes for each of them.
    is_full: bool  # Every vector is.
    source: str  # The format of the sources' index,
    order: str | None  # and of the edges' order.


class _Block(NamedTuple):
    """One vector's part of a node's row."""

    head: Value
    column: Value
    elements: Value | None  # How many exist, or None if the vector is full.
    heads: Value | None


class _Task:
    """Writes the kernel."""

    def __init__(self, graph: Graph, tile: _Tile, code: Builder, task: Value, *given: Any) -> None:
        self.graph, self.tile, self.code, self.lanes = graph, tile, code, tile.heads * tile.width
        self.length, self.heads, self.channels, writes_pieces, self.source, self.order = given[:6]
        self.inner, pieces = self.heads * self.channels, PiecesOfTask(code, *given[6 : 6 + len(PIECES_KINDS)])
        self.operands = Operands(code, graph, given[6 + len(PIECES_KINDS) :])
        for piece in pieces.between(pieces.first_of(task), pieces.first_of(task + 1)):
            if graph.line_outputs:
                self._with_folds(piece, (writes_pieces != 0).select(piece.number, piece.group))
            else:
                self._edge_by_edge(piece)

    def _edge(self, row: Value) -> Value:
        return self.order[row] if self.tile.order else row

    def _blocks_of(self, head: Value) -> Iterator[_Block]:
        tile = self.tile
        for channel in [0] if tile.heads > 1 else self.code.range(0, self.channels, tile.width):
            count = (self.heads - head) * tile.width if tile.heads > 1 else self.channels - channel
            heads = self.heads - head if tile.heads > 1 and not tile.is_full else None
            yield _Block(head, head * self.channels + channel, None if tile.is_full else count, heads)

    def _values(self, block: _Block, group: Value, edge: Value | None, known: dict[Node, Value]) -> Values:
        def leaf(node: Node) -> Value:
            data, role = self.operands.pointers[node.operand.name], node.operand.role
            if role is Role.PER_HEAD:
                assert edge is not None
                heads = (data + (edge * self.heads + block.head)).load(self.tile.heads, block.heads)
                return stretch(heads, self.tile.width, self.lanes)
            row: Number | None = 0 if role is Role.PER_CHANNEL else group if role is Role.PER_LINE else edge
            assert row is not None
            row = self.source[row] if role is Role.AT_SOURCE else row
            return (data + (row * self.inner + block.column)).load(self.lanes, block.elements)

        return Values(self.operands, leaf, known)

    def _look_ahead(self, row: Value) -> None:
        with self.code.when(row + ORDER_PADDING < self.length):
            later, sooner = self._edge(row + ORDER_PADDING), self._edge(row + _SOURCES_AHEAD)
            (self.source + later).prefetch()
            rows = {Role.AT_SOURCE: self.source[sooner]} | ({Role.ELEMENTS: sooner} if self.tile.order else {})
            for name, role, *_ in self.graph.operands:
                if role is Role.PER_HEAD:
                    (self.operands.pointers[name] + later * self.heads).prefetch()
                elif role in rows:
                    for column in self.code.range(0, self.inner, self.lanes):
                        (self.operands.pointers[name] + (rows[role] * self.inner + column)).prefetch(self.lanes)

    def _write_row(self, output: Output, values: Values, row: Value, block: _Block) -> None:
        place = self.operands.pointers[output.operand.name] + (row * self.inner + block.column)
        place.store(values.vector(output.value, self.lanes), block.elements)

    def _channel_terms(self, output: Output, values: Values, block: _Block) -> Value:
        assert output.value.op == "channel_sum", "a result for each head is a sum over channels"
        terms = values.vector(output.value.arguments[0], self.lanes)
        return terms if block.elements is None else first_lanes(self.code, block.elements, self.lanes).select(terms, 0)

    def _write_heads(self, output: Output, terms: Value, edge: Value, head: Value) -> None:
        place = self.operands.pointers[output.operand.name] + (edge * self.heads + head)
        count = None if self.tile.is_full or self.tile.heads == 1 else self.heads - head
        place.store(fold_within_rows(operator.add, terms, self.tile.width), count)

    def _edge_by_edge(self, piece: Piece) -> None:
        code, (outputs, rows) = self.code, _per_head_and_per_channel(self.graph)
        for row in code.range(piece.start, piece.start + piece.length):
            self._look_ahead(row)
            edge = self._edge(row)
            for head in code.range(0, self.heads, self.tile.heads):
                totals = {each: code.variable(-0.0, each.value.dtype, self.lanes) for each in outputs}
                for block in self._blocks_of(head):
                    values = self._values(block, piece.group, edge, {})
                    for each, total in totals.items():
                        total.value += self._channel_terms(each, values, block)
                    for each in rows:
                        self._write_row(each, values, edge, block)
                for each, total in totals.items():
                    self._write_heads(each, total.value, edge, head)

    def _with_folds(self, piece: Piece, written_row: Value) -> None:
        """A head's channels fit in one vector if the graph also has results for each head."""
        assert all(each.value.depth == 0 for each in self.graph.element_outputs), "they are written in the first pass"
        for head in self.code.range(0, self.heads, self.tile.heads):
            for block in self._blocks_of(head):
                line = self._values(block, piece.group, None, {})
                for depth, folds in enumerate(self.graph.passes()):
                    line.known |= {each: piece.length.to(each.dtype) for each in folds if each.op == "count"}
                    self._pass(piece, block, line, [each for each in folds if each.op != "count"], is_first=depth == 0)
                for output in self.graph.line_outputs:
                    self._write_row(output, line, written_row, block)

    def _pass(self, piece: Piece, block: _Block, line: Values, folds: list[Node], *, is_first: bool) -> None:
        """Tells `line` the folds. Later passes find their rows in cache."""
        code, stop = self.code, piece.start + piece.length
        per_head, per_channel = _per_head_and_per_channel(self.graph) if is_first else ([], [])
        roots = [*[each.arguments[0] for each in folds], *[each.value for each in per_head + per_channel]]
        known = {each: line[each] for each in line_values_in(roots)}
        totals = {each: code.variable(each.start, each.dtype, self.lanes) for each in folds}
        for first in code.range(piece.start, stop, RUN):
            runs = {each: code.variable(each.start, each.dtype, self.lanes) for each in folds}
            for row in code.range(first, (first + RUN).minimum(stop)):
                if is_first:
                    with code.when(block.column == 0):
                        self._look_ahead(row)
                edge = self._edge(row)
                values = self._values(block, piece.group, edge, known)
                for fold, run in runs.items():
                    run.value = MERGES[fold.op](values.vector(fold.arguments[0], self.lanes), run.value)
                for output in per_head:
                    self._write_heads(output, self._channel_terms(output, values, block), edge, block.head)
                for output in per_channel:
                    self._write_row(output, values, edge, block)
            for fold, total in totals.items():
                total.value = MERGES[fold.op](runs[fold].value, total.value)
        line.known |= {fold: total.value for fold, total in totals.items()}


def _per_head_and_per_channel(graph: Graph) -> tuple[list[Output], list[Output]]:
    """Divides the results for each edge."""
    per_head = [each for each in graph.element_outputs if each.operand.role is Role.PER_HEAD]
    return per_head, [each for each in graph.element_outputs if each not in per_head]


@functools.cache
def _kernel(graph: Graph, tile: _Tile) -> Kernel:
    kinds = [*["int"] * 4, tile.source, tile.order or "int", *PIECES_KINDS, *kinds_of(graph)]
    return Kernel(f"edges {tile} {graph.text}", kinds, functools.partial(_Task, graph, tile))


class Edges:
    def __init__(self, call: Call) -> None:
        assert call.size is not None
        self._call, graph, (length, heads, channels) = call, call.graph, call.shape
        # Each value that a group keeps in registers halves the vector.
        is_heavy = len(line_values_in(each.arguments[0] for each in graph.folds)) > 0
        most = register_lanes(call.format) * MOST_REGISTERS * (1 if is_heavy else 2)
        width = min(next_power_of_two(channels), most)
        together = min(next_power_of_two(heads), most // width) if width == channels else 1
        is_full, order = (
            channels % width == 0 and heads % together == 0,
            None if call.is_sorted else order_format(length),
        )
        self._tile = functools.partial(_Tile, together, width, is_full, order=order)
        self._graphs = [graph]
        per_head, per_channel = _per_head_and_per_channel(graph)
        if not 0 < channels <= width and graph.line_outputs and per_head:
            # In this order, since a result may replace an operand.
            self._graphs = [graph_of(tuple(each), None) for each in (per_head, per_channel + graph.line_outputs)]
        self._task_rows = max(ceil_div(TASK_WORK, call.inner or 1), (length + call.size) // _MOST_TASKS)
        self._copied = [name for name, strides in call.strides.items() if strides is not None]

    def run(self, operands: Named, like: Array, groups: CheckedGroups, source: CheckedGroups) -> None:
        for name in self._copied:
            operands[name] = memory.contiguous(operands[name])
        call, (ptr, order), sources = self._call, groups.segments(), source.index()
        tile = self._tile(FORMATS[sources.dtype])

        def launch(graph: Graph, pieces: Pieces, writes_pieces: bool = False) -> None:
            arguments = (*call.shape, int(writes_pieces), sources, 0 if order is None else order, *pieces)
            _kernel(graph, tile).run(pieces.tasks, call.length * call.inner, like, arguments + getter(graph)(operands))

        for graph in self._graphs:
            launch(graph, whole := whole_groups(ptr, call.length, self._task_rows, _LONGEST))
            if not whole.skipped[0]:
                continue
            hubs, (stages, final) = find_hubs(ptr, _LONGEST, _PIECE), split(graph, True) if graph.folds else ([], graph)
            pieces = hubs.pieces(ceil_div(self._task_rows, _PIECE))
            for partial, merge in stages:
                assert partial is not None
                add_tables(operands, tables_of(partial), pieces.total * call.inner)
                launch(partial, pieces, writes_pieces=True)
                merge_hubs(merge, call, hubs, operands, like)
            if final:
                launch(final, pieces)
