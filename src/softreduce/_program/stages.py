"""Splits a graph for lines that no one task holds whole: long ones, hubs, and groups whose rows are scattered.

Each stage folds every piece by itself, and then merges the pieces. Merging is one more graph, whose line runs over the
pieces, so an engine needs nothing new for it.
"""

import functools
import math
from typing import NamedTuple

from .graph import (
    FOLDS,
    Carried,
    Graph,
    Level,
    Node,
    Operand,
    Output,
    Role,
    ancestors,
    graph_of,
    load,
    node,
    substitute,
)
from .line import Line
from .symbol import Symbol, Value
from .tracing import fold, scaled, shift_of


class Stage(NamedTuple):
    """Two graphs that pass tables named "partial0", "partial1", and so on. Later graphs read those named "known...".

    Attributes:
        partial: Writes each piece's folds. Its outputs have a row for each piece, and its inputs for each whole line.
            None if the graph has no folds, but computes something once for each line.
        merge: Reads those as elements, and writes what later graphs need, with the results that are known by then.
    """

    partial: Graph | None
    merge: Graph


def merge_exponentials(line: Line, peaks: Symbol, rests: Symbol, scale: Value) -> tuple[Symbol, Symbol, Symbol]:
    """Returns the peak and rest of a line from those of its parts, and what each part's gaps must add."""
    parts = line.exponentials(peaks, scale, for_log=True)
    rests = rests.where(parts.peak == math.inf, rests * parts.power)
    return parts.peak, parts.rest() + line.sum(rests), parts.gap.masked_fill(peaks == -math.inf, 0)


@functools.cache
def split(whole: Graph, carries: bool) -> tuple[list[Stage], Graph | None]:
    """Returns the stages, and the graph that then writes the elements' outputs, which has no folds.

    Args:
        carries: Whether a piece can be read twice, from cache. A maximum then shares its stage with the sums that
            `Exponentials` scales by it. Otherwise rows arrive one at a time, and their sums are kept in float64.
    """
    stage_of: dict[Node, int] = {}
    for each in whole.nodes:
        stage_of[each] = max((stage_of[argument] for argument in each.arguments), default=0) + (each.op in FOLDS)
        if carries and isinstance(each.attribute, Carried):
            others = ancestors(each.arguments, {each.attribute.peak}.__contains__)
            later = [stage_of[x] + 1 for x in others if x.op in FOLDS and x is not each.attribute.peak]
            stage_of[each] = max([stage_of[each.attribute.peak], *later])
    last = max((stage_of[each] for each in whole.folds), default=0)

    known: dict[Node, Node] = {}
    stages = []
    for number in range(min(1, last), last + 1):
        partials = _Partials(known, stage_of, number, widens=not carries)
        merged = {each: partials.merged(each) for each in whole.folds if stage_of[each] == number}
        later_terms = [each.arguments[0] for each in whole.folds if stage_of[each] > number]
        later_outputs = [each.value for each in (whole.element_outputs if number == last else whole.outputs)]
        outputs = [each for each in whole.line_outputs if number == last]
        saved: dict[Node, Node] = {}
        for value in _known_so_far([*later_terms, *later_outputs], known, stage_of, number):
            operand = Operand(f"known{len(known) + len(saved)}", Role.PER_LINE, value.dtype)
            outputs.append(Output(operand, value))
            saved[value] = load(operand)
        outputs = [Output(each.operand, substitute(each.value, known | merged)) for each in outputs]
        if outputs:
            partial = graph_of(tuple(partials.outputs), whole.needed) if partials.outputs else None
            stages.append(Stage(partial, graph_of(tuple(outputs), None)))
        known |= saved
    finals = tuple(Output(each.operand, substitute(each.value, known)) for each in whole.element_outputs)
    return stages, graph_of(finals, None) if finals else None


@functools.cache
def split_after_folds(whole: Graph) -> tuple[Graph, Graph]:
    """Splits a graph that has only results for each line into one that writes its folds, and one that reads them."""
    tables = {each: Operand(f"folded{at}", Role.PER_LINE, each.dtype) for at, each in enumerate(whole.folds)}
    loads = {each: load(operand) for each, operand in tables.items()}
    folding = graph_of(tuple(Output(operand, each) for each, operand in tables.items()), whole.needed)
    return folding, graph_of(tuple(Output(each.operand, substitute(each.value, loads)) for each in whole.outputs), None)


def _known_so_far(roots: list[Node], known: dict[Node, Node], stage_of: dict[Node, int], number: int) -> list[Node]:
    """Returns the values for each line that the roots need, and that stage `number` is the first to know."""

    def is_settled(each: Node) -> bool:
        return each in known or (each.level is not Level.ELEMENT and stage_of[each] <= number)

    found = [each for each in ancestors(roots, is_settled) if is_settled(each) and each not in known]
    return [each for each in found if each.level is Level.LINE and each.op != "input"]


class _Partials:
    """The tables of one stage's partial folds, and the rules that merge them."""

    def __init__(self, known: dict[Node, Node], stage_of: dict[Node, int], number: int, widens: bool) -> None:
        self._known, self._stage_of, self._number, self._widens = known, stage_of, number, widens
        self._tables: dict[Node, Symbol] = {}
        self.outputs: list[Output] = []

    def _parts(self, of: Node) -> Symbol:
        if of not in self._tables:
            name, value = f"partial{len(self.outputs)}", substitute(of, self._known)
            if self._widens and (of.op, of.dtype) == ("sum", "float32"):
                value = node("sum", [node("cast", value.arguments, "float64")], "float64")
            self.outputs.append(Output(Operand(name, Role.PER_LINE, value.dtype), value))
            self._tables[of] = Symbol(load(Operand(name, Role.ELEMENTS, value.dtype)))
        return self._tables[of]

    def merged(self, of: Node) -> Node:
        parts, carried = self._parts(of), of.attribute
        if isinstance(carried, Carried) and self._stage_of[carried.peak] == self._number:
            parts = self._rescaled(parts, carried)
        if of.op in ("sum", "count") and of.dtype.startswith("float"):  # There may be very many pieces.
            return fold("sum", parts.to("float64")).to(of.dtype).node
        return fold(of.op, parts).node

    def _rescaled(self, parts: Symbol, carried: Carried) -> Symbol:
        """Returns each piece's sum as it would be with the peak of the whole line, in place of its own."""
        peaks, scale = self._parts(carried.peak), Symbol(carried.scale)
        shift = shift_of(fold("max", peaks))
        is_top = peaks == shift
        ratio = scaled("exp", peaks - shift, scale).masked_fill(is_top, 1)
        drop = (shift_of(peaks) - shift) * scale
        if carried.companion is None:
            return parts * ratio if carried.kind == "powers" else parts.where(is_top, 0)
        companion = self._parts(carried.companion)
        if carried.kind == "other powers":
            return parts.where(is_top, (parts + companion) * ratio)
        moved = parts + (companion * drop).where(companion != 0, 0)
        return moved if carried.kind == "gaps" else (moved * ratio).masked_fill(ratio == 0, 0)
