"""Runs a graph that only places each group's value at one position: clears the result, and then writes those."""

import functools

from ..._program import Graph
from ..._shapes import ceil_div
from ..._types import Array
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from ..runtime.kernel import TASK_WORK, Kernel, kinds_of
from .call import Call, Named, getter

_CLEARED_PER_TASK = 8 * TASK_WORK


def only_places(graph: Graph) -> bool:
    root = graph.outputs[0].value
    return len(graph.outputs) == 1 and root.op == "place" and all(each.op == "input" for each in root.arguments)


def _clear(code: Builder, task: Value, count: Value, result: Pointer) -> None:
    start = task * _CLEARED_PER_TASK
    (result + start).clear((count - start).minimum(_CLEARED_PER_TASK))


def _place(
    code: Builder,
    task: Value,
    length: Value,
    size: Value,
    inner: Value,
    span: Value,
    values: Pointer,
    positions: Pointer,
    result: Pointer,
) -> None:
    spans = (size + span - 1) // span
    outer, first = task // spans, task % spans * span
    for group in code.range(outer * size + first, outer * size + (first + span).minimum(size)):
        for column in code.range(0, inner):
            position = positions[group * inner + column]
            with code.when((position >= 0) & (position < length)):
                (result + ((outer * length + position) * inner + column)).store(
                    (values + (group * inner + column)).load(0)
                )


@functools.cache
def _kernels(graph: Graph) -> tuple[Kernel, Kernel]:
    kinds = kinds_of(graph)
    return Kernel("clear", ["int", kinds[-1]], _clear), Kernel("place", [*["int"] * 4, *kinds], _place)


class Place:
    def __init__(self, call: Call) -> None:
        assert call.size is not None
        (self._clear, self._place), self._operands = _kernels(call.graph), getter(call.graph)
        span = ceil_div(TASK_WORK, call.inner)
        self._sizes, self._tasks = (call.length, call.size, call.inner, span), call.outer * ceil_div(call.size, span)
        self._elements, self._cells = call.outer * call.length * call.inner, call.outer * call.size * call.inner

    def run(self, operands: Named, like: Array, *_: object) -> None:
        arguments = self._operands(operands)
        self._clear.run(
            ceil_div(self._elements, _CLEARED_PER_TASK), self._elements // 4, like, (self._elements, arguments[-1])
        )
        self._place.run(self._tasks, 4 * self._cells, like, self._sizes + arguments)
