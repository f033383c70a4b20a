"""What a loop is planned from, and what it is then called with."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..._program import Graph, Role
from ..._types import Array
from .layout import Strides


class Call(NamedTuple):
    """All that the choice and the plan of a loop depend on."""

    graph: Graph
    format: str  # Of the data, which decides the number of lanes.
    shape: tuple[int, ...]  # Of the elements.
    axis: int
    outer: int  # The shape as three axes, with `axis` in the middle.
    length: int
    inner: int
    strides: dict[str, Strides]  # Of the inputs that have a value for each element. A missing one is contiguous.
    size: int | None  # The number of groups, or None for a whole axis.
    is_sorted: bool
    is_over_edges: bool
    streamed_folds: int = 0  # How many a stream would need, with its shortcut.


Named: TypeAlias = dict[str, Any]  # Arrays and numbers, by their names in a graph. A loop may add its own tables.


class Loop(Protocol):
    """Python calls a method three times as fast as `__call__`, which is why the engine's objects have `run`."""

    def run(self, operands: Named, like: Array, groups: Any, source: Any, /) -> None:
        """`like` is one of the user's arrays. The groups and the edges' sources are `CheckedGroups`, or None."""


@functools.cache
def tables_of(graph: Graph, kinds: tuple[str, ...] = ("partial", "known", "folded")) -> list[tuple[str, str]]:
    """Returns the name and format of each table that a graph writes for the next. By default, those of stages."""
    outputs = [each.operand for each in graph.outputs if each.operand.role is Role.PER_LINE]
    return [(each.name, each.format) for each in outputs if each.name.startswith(kinds)]


def add_tables(operands: Named, tables: list[tuple[str, str]], cells: int) -> None:
    for name, format in tables:
        operands[name] = np.empty(cells, format)


@functools.cache
def picker(names: tuple[str, ...]) -> Callable[[Named], tuple[Any, ...]]:
    return operator.itemgetter(*names) if len(names) > 1 else lambda operands: (operands[names[0]],)


@functools.cache
def getter(graph: Graph) -> Callable[[Named], tuple[Any, ...]]:
    """Returns a function that picks a kernel's operands, in its order."""
    return picker(tuple(each.name for each in graph.operands))
