"""Splits a graph at its sums over all lines, such as a loss's mean.

Such a sum is an ordinary fold in a graph of its own, whose one line has an element for each line of the data.
"""

import functools
from typing import NamedTuple

from .graph import Graph, Level, Node, Operand, Output, Role, ancestors, graph_of, load, node, substitute


class Totals(NamedTuple):
    """Graphs that run in this order, and pass tables with a value for each of the writer's lines.

    Attributes:
        before: Takes the sums that the lines need. None if there are none, like `after`.
        lines: Runs on the data.
        after: Takes the other sums, and writes the results that are single numbers.
    """

    before: Graph | None
    lines: Graph
    after: Graph | None


@functools.cache
def split_at_totals(whole: Graph) -> Totals:
    totals = [each for each in whole.nodes if each.op == "total"]
    if not totals:
        return Totals(None, whole, None)
    of_lines = [each for each in whole.outputs if each.operand.role is not Role.SCALAR]
    needed_early = ancestors([*[each.value for each in of_lines], *[each.arguments[0] for each in totals]])
    before, sums = [], dict[Node, Node]()
    for at, total in enumerate(totals):
        (term,) = total.arguments
        if total in needed_early:
            before.append(Output(Operand(f"total{at}", Role.PER_LINE, total.dtype), _sum_of_inputs(term)))
            sums[total] = load(Operand(f"total{at}", Role.SCALAR, total.dtype))
        else:
            of_lines.append(Output(Operand(f"terms{at}", Role.PER_LINE, term.dtype), term))
            sums[total] = _wide_sum(load(Operand(f"terms{at}", Role.ELEMENTS, term.dtype)))
    lines = [Output(each.operand, substitute(each.value, sums)) for each in of_lines]
    after = [
        Output(each.operand._replace(role=Role.PER_LINE), substitute(each.value, sums))
        for each in whole.outputs
        if each.operand.role is Role.SCALAR
    ]
    return Totals(
        before=graph_of(tuple(before), None) if before else None,
        lines=graph_of(tuple(lines), whole.needed),
        after=graph_of(tuple(after), None) if after else None,
    )


def _wide_sum(term: Node) -> Node:
    return node("sum", [term if term.dtype == "float64" else node("cast", [term], "float64")], "float64")


def _sum_of_inputs(term: Node) -> Node:
    """Returns the sum over all lines of a term that is known before any of their elements is read."""
    parts = ancestors([term])
    if term.depth or any(each.op == "total" for each in parts):
        raise TypeError("A total that the lines themselves use cannot depend on a fold, or on another total.")
    if term.level is Level.CALL:
        count = node("count", [node("constant", (), "float64", 1.0)], "float64")
        return node("mul", [count, node("cast", [term], "float64")], "float64")
    inputs = [each for each in parts if each.op == "input" and each.operand.role is Role.PER_LINE]
    return _wide_sum(substitute(term, {each: load(each.operand._replace(role=Role.PER_POSITION)) for each in inputs}))
