"""Finds the costly values that several passes over a line need, which are better stored than computed again."""

import functools

from ..._program import Graph, Level, Node, ancestors
from ..jit.builder import bits_of

_COSTLY = ("exp", "expm1", "log", "log1p", "tanh")


def is_per_line(node: Node) -> bool:
    return node.level is not Level.ELEMENT


def writes_early(graph: Graph) -> bool:
    """A line that is not needed skips its passes, and must still be written."""
    return graph.writes_early and graph.needed is None


@functools.cache
def repeated_values(graph: Graph) -> dict[Node, int]:
    """Returns each such value, with the first pass that computes it."""
    passes = [[fold.arguments[0] for fold in folds] for folds in graph.passes()]
    if writes_early(graph):
        passes[-1] += [each.value for each in graph.element_outputs]
    else:
        passes.append([each.value for each in graph.element_outputs])
    first_pass: dict[Node, int] = {}
    repeated = {}
    for depth, roots in enumerate(passes):
        for node in ancestors(roots, lambda each: is_per_line(each) or each in first_pass):
            if node in first_pass:
                repeated[node] = first_pass[node]
            elif node.op in _COSTLY and not is_per_line(node):
                first_pass[node] = depth
    return repeated


@functools.cache
def values_in_scratch(graph: Graph, is_grouped: bool) -> list[Node]:
    """Any other repeated value waits in the output. In short groups, loading it back from there would stall."""

    return [each for each in repeated_values(graph) if is_grouped or not _can_wait_in_output(graph, each)]


@functools.cache
def scratch_bytes(graph: Graph, is_grouped: bool) -> int:
    """For each element."""
    return sum(bits_of(each.dtype) // 8 for each in values_in_scratch(graph, is_grouped))


def _can_wait_in_output(graph: Graph, node: Node) -> bool:
    if [each.operand.format for each in graph.element_outputs] != [node.dtype] or len(repeated_values(graph)) > 1:
        return False
    rest = ancestors([graph.element_outputs[0].value], lambda each: each is node or is_per_line(each))
    # The output may be the input, which is then gone.
    reads_input = any(each.op == "input" and not is_per_line(each) for each in rest)
    return repeated_values(graph)[node] == graph.depth - 1 and not reads_input
