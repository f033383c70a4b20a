"""How operands lie in memory, and the part of that which is compiled into a kernel."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .._program import Graph, Role
from .._shapes import merge_axes
from .tiles import Tiling


class Strides(NamedTuple):
    """Of elements as `(outer, batch, rows, columns)`. The second outer axis serves masks that are broadcast."""

    outer_stride: int
    batch_stride: int
    row_stride: int
    column_stride: int
    batch_length: int


class Strided(NamedTuple):
    """What a kernel knows about an operand that is not contiguous."""

    name: str
    has_batch: bool
    has_adjacent_rows: bool
    column_stride: int  # 0 or 1.


class Variant(NamedTuple):
    """All that tells one kernel from another.

    Attributes:
        position: The dtype of a row's number.
        index_format, source_format: The dtypes of each row's group and source, if it has them.
        is_sorted: The rows of each group are consecutive.
        constants: The sizes that are compiled in, by name. The others are arguments.
        unit: Divides the length of the innermost axis and the strides of the others, which allows vector loads.
        aligned: The places of the operands whose addresses are multiples of 16.
    """

    name: str
    graph: Graph
    tiling: Tiling
    position: str
    index_format: str | None
    source_format: str | None
    is_sorted: bool
    constants: tuple[tuple[str, int], ...]
    strided: tuple[Strided, ...]
    unit: int
    aligned: tuple[int, ...]


def strides_of(shape: Sequence[int], strides: Sequence[int], axis: int) -> Strides | None:
    """Returns None for elements that are better copied first."""
    outer, inner = merge_axes(shape[:axis], strides), merge_axes(shape[axis + 1 :], strides[axis + 1 :])
    if len(outer) > 2 or len(inner) > 1 or inner[0][1] > 1:
        return None
    batch_length, batch_stride = outer[0] if len(outer) == 2 else (1, 0)
    return Strides(outer[-1][1], batch_stride, strides[axis], inner[0][1], batch_length)


def unit_of(innermost: int, strides: Sequence[Strides]) -> int:
    """Tells only a few units apart, since each needs a kernel of its own."""
    steps = [step for each in strides for step in (each.outer_stride, each.batch_stride)]
    unit = math.gcd(8, innermost, *steps, *[each.row_stride for each in strides if each.column_stride])
    return unit if unit >= 4 else 1


@functools.cache
def vector_operands(graph: Graph, has_columns: bool) -> tuple[int, ...]:
    """Returns the places of the operands that run along the innermost axis."""
    roles = [Role.ELEMENTS, Role.PER_POSITION]
    if has_columns:
        roles = [Role.ELEMENTS, Role.PER_LINE, Role.AT_SOURCE, Role.PER_HEAD, Role.PER_CHANNEL]
    return tuple(at for at, each in enumerate(graph.operands) if each.role in roles)
