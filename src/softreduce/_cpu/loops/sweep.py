"""Runs a graph over every line in turn: whole axes, or groups through their pointer and order.

A line that fits in cache takes all its passes at once. A longer one is cut into pieces, and goes through the stages
that `split` makes of the graph.
"""

import functools
from typing import Any

from ..._program import Graph, graph_of, split, split_after_folds
from ..._shapes import ceil_div
from ..._types import Array
from ..partitions import CheckedGroups, order_format
from ..runtime import memory
from ..simd.evaluation import element_inputs
from .call import Call, Named, add_tables, getter, tables_of
from .keeping import scratch_bytes, writes_early
from .layout import Layout, plan_layout
from .pieces import Hubs, find_hubs, whole_groups
from .sweep_kernel import sweep_kernel

_MANY_GROUPS = 256


class _Launch:
    """One graph on one layout."""

    def __init__(self, graph: Graph, layout: Layout, names: list[str], *, writes_pieces: bool = False) -> None:
        geometry, used = layout.geometry, [names.index(name) for name in element_inputs(graph)]
        leading = layout.leading[:, [0, *[1 + at for at in used]]].copy() if geometry.leading_axes else layout.leading
        plane, strides = layout.outer * geometry.size * geometry.inner, [x for at in used for x in layout.strides[at]]
        self._fixed = (*geometry, leading, plane, int(writes_pieces), layout.capacity, *strides)
        self._scratch_bytes = layout.capacity * scratch_bytes(graph, layout.tile.is_grouped)
        self._kernel, self._operands = sweep_kernel(graph, layout.tile), getter(graph)
        self._tasks, self._work = layout.tasks, layout.outer * (geometry.length + geometry.size) * geometry.inner

    def run(self, operands: Named, like: Array, lines: tuple[Any, ...], parts: int) -> None:
        self._kernel.run(
            self._tasks * parts, self._work, like, self._fixed + lines + self._operands(operands), self._scratch_bytes
        )


class Merge:
    """Runs a stage's merge over tables of the shape `(outer, pieces, inner)`, in which all pieces make one line."""

    def __init__(self, graph: Graph, format: str, outer: int, pieces: int, inner: int) -> None:
        names = element_inputs(graph)
        layout = plan_layout(format, (outer, pieces, inner), 1, (None,) * len(names), merges=True)
        self._launch, self._lines = _Launch(graph, layout, names), (pieces, 1, 1)
        self._tables, self._cells = tables_of(graph), outer * inner

    def run(self, operands: Named, like: Array) -> None:
        add_tables(operands, self._tables, self._cells)
        self._launch.run(operands, like, self._lines, 1)


merge_of = functools.lru_cache(maxsize=256)(Merge)


def merge_hubs(graph: Graph, call: Call, hubs: Hubs, operands: Named, like: Array) -> None:
    """Runs a stage's merge over tables with a row for each piece of a hub. Only the hubs' rows are written."""
    assert call.size is not None
    names, lines = element_inputs(graph), hubs.lines_of_pieces()
    shape = (call.outer, len(hubs.owners), call.inner)
    layout = plan_layout(call.format, shape, 1, (None,) * len(names), size=call.size, merges=True)
    add_tables(operands, tables_of(graph), call.outer * call.size * call.inner)
    _Launch(graph, layout, names).run(operands, like, lines, lines.tasks)


@functools.cache
def _ends_in_logarithm(graph: Graph) -> bool:
    return not graph.element_outputs and any(each.op in ("log", "log1p") for each in graph.nodes)


def _reads_no_table(graph: Graph) -> bool:
    return not any(each.name.startswith("known") for each in graph.inputs)


class Sweep:
    def __init__(self, call: Call) -> None:
        self._call, self._names = call, element_inputs(call.graph)
        self._layout = layout = plan_layout(
            call.format,
            call.shape,
            call.axis,
            tuple(map(call.strides.get, self._names)),
            size=call.size,
            order=None if call.is_sorted else order_format(call.length),
            stacks=call.graph.depth != 1,
        )
        self._copied = [name for name, is_copied in zip(self._names, layout.copies, strict=True) if is_copied]
        self._whole_axis = (call.length, 1, 1)
        self._is_cut = call.size is None and call.length > layout.longest
        graph, self._finish = call.graph, None
        if (call.size or 0) >= _MANY_GROUPS and layout.tile.direction == "along" and _ends_in_logarithm(graph):
            graph, finishing = split_after_folds(graph)  # One group would fill only a lane or two of each logarithm.
            self._finish = merge_of(finishing, call.format, call.outer, 1, layout.geometry.size * call.inner)
        self._folds = tables_of(graph)
        if not self._is_cut:
            self._whole = _Launch(graph, layout, self._names)

    def run(self, operands: Named, like: Array, groups: CheckedGroups | None, _: None) -> None:
        for name in self._copied:
            operands[name] = memory.contiguous(operands[name])
        if groups is not None:
            self._over_groups(operands, like, groups)
        elif self._is_cut:
            self._over_long_axis(operands, like)
        else:
            self._whole.run(operands, like, self._whole_axis, 1)

    @functools.cached_property
    def _stages(self) -> tuple[list[tuple[_Launch, Graph, Graph]], _Launch | None]:
        """Returns the launch and both graphs of each stage, and the launch that writes the elements."""
        graph = self._call.graph
        stages, final = split(graph, True) if graph.folds else ([], graph)
        if final and writes_early(graph) and _reads_no_table(final) and (partial := stages[-1].partial):
            stages, final = (
                [*stages[:-1], stages[-1]._replace(partial=graph_of(partial.outputs + final.outputs, None))],
                None,
            )
        launches = [
            (_Launch(each.partial, self._layout, self._names, writes_pieces=True), each.partial, each.merge)
            for each in stages
            if each.partial
        ]
        return launches, _Launch(final, self._layout, self._names) if final else None

    def _over_long_axis(self, operands: Named, like: Array) -> None:
        call, layout, (stages, final) = self._call, self._layout, self._stages
        count, per_task = ceil_div(call.length, layout.piece), ceil_div(layout.task_rows, layout.piece)
        lines, parts = (layout.piece, count, per_task), ceil_div(count, per_task)
        for launch, partial, merge in stages:
            add_tables(operands, tables_of(partial), call.outer * count * call.inner)
            launch.run(operands, like, lines, parts)
            merge_of(merge, call.format, call.outer, count, call.inner).run(operands, like)
        if final:
            final.run(operands, like, lines, parts)

    def _over_groups(self, operands: Named, like: Array, groups: CheckedGroups) -> None:
        call, layout, (ptr, order) = self._call, self._layout, groups.segments()
        orders = () if order is None else (order,)
        whole = whole_groups(ptr, call.length, layout.task_rows, layout.longest)
        add_tables(operands, self._folds, call.outer * whole.total * call.inner)
        self._whole.run(operands, like, (*whole, *orders), whole.tasks)
        if self._finish:
            self._finish.run(operands, like)  # What this writes for a hub is replaced below.
        if not whole.skipped[0]:
            return
        hubs, (stages, final) = find_hubs(ptr, layout.longest, layout.piece), self._stages
        pieces = hubs.pieces(ceil_div(layout.task_rows, layout.piece))
        for launch, partial, merge in stages:
            add_tables(operands, tables_of(partial), call.outer * pieces.total * call.inner)
            launch.run(operands, like, (*pieces, *orders), pieces.tasks)
            merge_hubs(merge, call, hubs, operands, like)
        if final:
            final.run(operands, like, (*pieces, *orders), pieces.tasks)
