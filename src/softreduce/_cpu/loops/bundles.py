"""The tables in which a stream folds its rows, and the kernel that merges those of all chunks."""

import functools
from typing import Any, NamedTuple

from ..._program import Graph, Node, Operand, Role
from ..._shapes import next_power_of_two
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer, first_lanes
from ..runtime.kernel import TASK_WORK, Kernel, kinds_of
from ..simd.evaluation import MERGES, Operands, Values
from ..simd.rows import join

_WIDEST_BUNDLED = 4  # For wider rows, interleaving the terms costs more than it saves.


class Bundle(NamedTuple):
    """Folds of one kind, whose entries lie side by side in one table. A row then updates them all at once."""

    folds: dict[str, Node]  # By the names of their partial results.
    name: str
    dtype: str
    slots: int  # For each entry: as many as there are folds, rounded up to a power of two.

    def interleaved(self, terms: list[Value]) -> Value:
        lanes, joined = terms[0].lanes, join(terms + terms[:1] * (self.slots - len(terms)))
        return joined.shuffle(slot * lanes + lane for lane in range(lanes) for slot in range(self.slots))


@functools.cache
def bundles_of(partial: Graph | None, width: int) -> list[Bundle]:
    kinds: dict[tuple[object, str], dict[str, Node]] = {}
    for operand, fold in partial.outputs if partial else ():
        kinds.setdefault((MERGES[fold.op] if width <= _WIDEST_BUNDLED else fold, fold.dtype), {})[operand.name] = fold
    return [Bundle(folds, min(folds), dtype, next_power_of_two(len(folds))) for (_, dtype), folds in kinds.items()]


def with_bundles(graph: Graph, bundles: list[Bundle]) -> dict[str, str]:
    """Returns the name and kind of each of a kernel's operands, where a bundle stands for its partial results."""
    bundled = {name for each in bundles for name in each.folds}
    kinds = {each.name: kind for each, kind in zip(graph.operands, kinds_of(graph), strict=True)}
    return {name: kind for name, kind in kinds.items() if name not in bundled} | {x.name: x.dtype for x in bundles}


class _Merge:
    """Writes the kernel. An item of the outer axis has `cells` entries in each table, for each of its chunks."""

    def __init__(
        self, graph: Graph, bundles: list[Bundle], lanes: int, code: Builder, task: Value, *given: Any
    ) -> None:
        self.graph, self.lanes, self.code = graph, lanes, code
        self.places = {name: (each, slot) for each in bundles for slot, name in enumerate(each.folds)}
        self.cells, self.chunks, self.plane = given[:3]
        self.operands = Operands(code, graph, dict(zip(with_bundles(graph, bundles), given[3:], strict=True)))
        parts = (self.cells + (TASK_WORK - 1)) // TASK_WORK
        self.outer, start = task // parts, task % parts * TASK_WORK
        for cell in code.range(start, (start + TASK_WORK).minimum(self.cells), lanes):
            self.cell = cell
            self._write_vector()

    def _entries(self, operand: Operand) -> Pointer:
        place = self.outer * self.cells + self.cell + operand.field * self.plane
        return self.operands.pointers[operand.name] + place

    def _leaf(self, chunk: Value | int, node: Node) -> Value:
        count = self.cells - self.cell
        if node.operand.name not in self.places:
            return self._entries(node.operand).load(self.lanes, count)
        (_, name, _, slots), slot = self.places[node.operand.name]
        entries = self.operands.pointers[name] + ((self.outer * self.chunks + chunk) * self.cells + self.cell) * slots
        return entries.load(self.lanes * slots, count * slots).shuffle(range(slot, self.lanes * slots, slots))

    def _write_vector(self) -> None:
        code, lanes, count = self.code, self.lanes, self.cells - self.cell
        merged = Values(self.operands, functools.partial(self._leaf, 0))
        totals = {each: code.variable(merged.vector(each.arguments[0], lanes)) for each in self.graph.folds}
        for chunk in code.range(1, self.chunks):
            values = Values(self.operands, functools.partial(self._leaf, chunk))
            for fold, total in totals.items():
                total.value = MERGES[fold.op](values.vector(fold.arguments[0], lanes), total.value)
        merged.known |= {fold: total.value for fold, total in totals.items()}
        for operand, node in self.graph.outputs:
            value = merged.vector(node, lanes)
            if operand.role is Role.FLAG:
                with code.when((value & first_lanes(code, count, lanes)).any()):
                    self.operands.pointers[operand.name][0] = 1
            else:
                self._entries(operand).store(value, count)


@functools.cache
def merge_kernel(merge: Graph, partial: Graph | None, lanes: int, width: int) -> Kernel:
    """Takes the cells, the chunks, the distance between a record's fields, and the operands."""
    bundles = bundles_of(partial, width)
    description = f"merge {lanes} {[list(each.folds) for each in bundles]} {merge.text}"
    kinds = [*["int"] * 3, *with_bundles(merge, bundles).values()]
    return Kernel(description, kinds, functools.partial(_Merge, merge, bundles, lanes))
