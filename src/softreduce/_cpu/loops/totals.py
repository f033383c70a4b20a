"""Runs a graph that has sums over all lines: the lines' own loop, between two sweeps that take those sums."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._program import Graph, split_at_totals
from ..._types import Array
from .call import Call, Loop, Named, tables_of
from .sweep import Sweep


class WithTotals:
    def __init__(self, call: Call, make_loop: Callable[[Call], Loop]) -> None:
        before, lines, after = split_at_totals(call.graph)
        count = call.outer * (1 if call.size is None else call.size) * call.inner
        self._tables = [(name, count, format) for name, format in tables_of(lines, ("terms",))]
        self._tables += [(name, 1, format) for name, format in tables_of(before, ("total",))] if before else []
        self._before, self._after = (each and _over_lines(each, call.format, count) for each in (before, after))
        self._lines = make_loop(call._replace(graph=lines)) if count else None

    def run(self, operands: Named, like: Array, groups: Any, source: Any) -> None:
        for name, length, format in self._tables:
            operands[name] = np.empty(length, format)
        if self._before:
            self._before.run(operands, like, None, None)
        if self._lines:
            self._lines.run(operands, like, groups, source)
        if self._after:
            self._after.run(operands, like, None, None)


def _over_lines(graph: Graph, format: str, count: int) -> Sweep:
    sizes = {"outer": 1, "length": count, "inner": 1}
    return Sweep(
        Call(graph, format, (count,), axis=0, **sizes, strides={}, size=None, is_sorted=True, is_over_edges=False)
    )
