"""The kernel of a sweep: finds a task's lines, and runs a graph's passes on each vector's worth of them."""

import functools
from collections.abc import Iterator
from typing import Any

from ..._program import Graph
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from ..runtime.kernel import Kernel, kinds_of
from ..simd.evaluation import Operands, element_inputs
from ..simd.widths import MOST_REGISTERS
from .keeping import values_in_scratch
from .layout import Geometry, Tile
from .passes import Passes
from .pieces import PIECES_KINDS, Piece, PiecesOfTask
from .walks import WALKS, Lines, Strip


class _AxisPieces:
    """A whole axis in pieces of one length, with the interface of `PiecesOfTask`."""

    def __init__(self, code: Builder, length: Value, piece: Value, total: Value, per_task: Value) -> None:
        self._code, self._length, self._piece, self._per_task = code, length, piece, per_task
        self.total, self.tasks = total, (total + per_task - 1) // per_task

    def first_of(self, part: Value) -> Value:
        return (part * self._per_task).minimum(self.total)

    def between(self, first: Value, last: Value) -> Iterator[Piece]:
        for number in self._code.range(first, last):
            start = number * self._piece
            yield Piece(number, self._code.convert(0, "int64"), start, (self._length - start).minimum(self._piece))


@functools.cache
def sweep_kernel(graph: Graph, tile: Tile) -> Kernel:
    """Returns the kernel, whose arguments are, in order:

    - the `Geometry`, the leading axes, the distance between a record's fields, whether the outputs have a row for each
      piece, the layout's capacity, and the two strides of each input that has a value for each element;
    - for groups, the `Pieces` and any order; for a whole axis, the pieces' length, number, and number in a task;
    - the graph's operands.
    """
    fixed = [*["int"] * len(Geometry._fields), "int64", *["int"] * 3, *["int"] * (2 * len(element_inputs(graph)))]
    lines = [*PIECES_KINDS, *filter(None, [tile.order])] if tile.is_grouped else ["int"] * 3
    return Kernel(
        f"sweep {tile} {graph.text}",
        [*fixed, *lines, *kinds_of(graph)],
        functools.partial(_write, graph, tile),
        has_scratch=bool(values_in_scratch(graph, tile.is_grouped)),
    )


def _write(graph: Graph, tile: Tile, code: Builder, task: Value, *given: Any) -> None:
    arguments = iter(given)

    def take(count: int) -> list[Any]:
        return [next(arguments) for _ in range(count)]

    shape: Any = Geometry(*take(len(Geometry._fields)))
    leading, plane, writes_pieces, capacity = take(4)
    strides = {name: take(2) for name in element_inputs(graph)}
    pieces = (
        PiecesOfTask(code, *take(len(PIECES_KINDS))) if tile.is_grouped else _AxisPieces(code, shape.length, *take(3))
    )
    order = next(arguments) if tile.order else None
    operands = Operands(code, graph, take(len(graph.operands)))
    scratch = next(arguments, capacity), capacity

    left, task = task % shape.column_tasks * shape.column_span, task // shape.column_tasks
    part, task = task % pieces.tasks, task // pieces.tasks
    first_item, lead = task % shape.batch_tasks * shape.batch_span, task // shape.batch_tasks
    right, last_item = (
        (left + shape.column_span).minimum(shape.inner),
        (first_item + shape.batch_span).minimum(shape.batch),
    )
    bases = _skip_leading_axes(code, [operands.pointers[name] for name in strides], leading, shape.leading_axes, lead)
    first_piece, last_piece = pieces.first_of(part), pieces.first_of(part + 1)
    together = {"transposed": tile.lanes, "stacked": MOST_REGISTERS}.get(tile.direction, 1)

    for item in code.range(first_item, last_item, together):
        outer = lead * shape.batch + item
        for piece in pieces.between(first_piece, last_piece):
            for column in (
                code.range(left, right, tile.lanes) if tile.direction == "across" else [code.convert(0, "int64")]
            ):
                columns = (last_item - item).minimum(together) if together > 1 else (right - column).minimum(tile.lanes)
                strips = {
                    name: Strip(base + (item * line_stride + column), line_stride, row_stride)
                    for base, (name, (line_stride, row_stride)) in zip(bases, strides.items(), strict=True)
                }
                for operand, _ in graph.element_outputs:
                    data = operands.pointers[operand.name] + (outer * shape.length * shape.inner + column)
                    strips[operand.name] = Strip(data, shape.length, shape.inner)
                line = outer * shape.size + piece.group
                written = (writes_pieces != 0).select(outer * pieces.total + piece.number, line)
                walk = WALKS[tile.direction](code, tile, Lines(piece.start, piece.length, column, columns, order))
                cells = {"input_cell": line * shape.inner + column, "output_cell": written * shape.inner + column}
                Passes(graph, operands, walk, strips, **cells, plane=plane, scratch=scratch).write()


def _skip_leading_axes(code: Builder, data: list[Pointer], leading: Pointer, axes: Value, lead: Value) -> list[Pointer]:
    offsets, rest, words = [code.variable(0) for _ in data], code.variable(lead), 1 + len(data)
    for at in code.range(0, axes * words, words) if data else ():
        position, rest.value = rest.value % leading[at], rest.value // leading[at]
        for k, offset in enumerate(offsets):
            offset.value += position * leading[at + 1 + k]
    return [each + offset.value for each, offset in zip(data, offsets, strict=True)]
