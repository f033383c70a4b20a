"""Scores and weighted sums over the edges of a graph, with no temporary of `edges x heads x channels`.

Edges are walked group by group, so that only the source's row is fetched at random. A vector holds `ROWS` heads of
`WIDTH` channels each, or part of one head.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from .._shapes import ceil_div, next_power_of_two
from .._types import Array, Partition
from . import memory, reducers
from .compiler import jitted, setting
from .kernel import TASK_WORK, Kernel
from .lines import ORDER_PADDING, RUN
from .merging import merge_pieces
from .partitions import plan_of
from .pieces import Pieces, first_piece, whole_groups
from .pointers import Pointer, load, prefetch, present, store
from .rows import fold_rows, load_stretched
from .settings import LANES, MOST_REGISTERS, REAL, ROW, ROWS, WIDE, WIDTH, computed_as, register_lanes, vector_settings
from .vectors import Vector, VectorType, cast, fma, select

VISIT = setting("VISIT")
ADDITIVE = setting("ADDITIVE")  # GATv2's score or its gradient, in place of a dot product or weighted sum.

_LONGEST, _PIECE = RUN * RUN, 16 * RUN
_MOST_TASKS = 512
_ONE = VectorType("int64", 1)
_VALUES_AHEAD = ORDER_PADDING // 2  # The source's number must have arrived before its row can be asked for.


class Edges(NamedTuple):
    order: Pointer
    source: Pointer
    length: int
    heads: int
    channels: int
    slope: float
    scores: Pointer  # `(edges, heads)`, to be written. A sum that gets them adds the dot products on its way.
    weights: Pointer  # `(edges, heads)`
    values: Pointer  # `(sources, heads, channels)`
    own: Pointer  # `(groups, heads, channels)`
    extra: Pointer  # `(edges, heads, channels)`
    attention: Pointer  # `(heads, channels)`


@jitted
def _edge_at(edges: Edges, row: int) -> int:
    return edges.order[row] if present(edges.order) else row


@jitted
def _look_ahead(edges: Edges, row: int) -> None:
    if row + ORDER_PADDING < edges.length:
        later, inner = _edge_at(edges, row + ORDER_PADDING), edges.heads * edges.channels
        prefetch(_ONE, edges.source + later)
        prefetch(_ONE, edges.weights + later * edges.heads)
        prefetch(_ONE, edges.scores + later * edges.heads)
        values = edges.values + edges.source[_edge_at(edges, row + _VALUES_AHEAD)] * inner
        for column in range(0, inner, LANES):
            prefetch(REAL, values + column)


@jitted
def _lanes_used(edges: Edges, head: int, channel: int) -> int:
    return (edges.heads - head) * WIDTH if ROWS > 1 else edges.channels - channel


@jitted
def _leaky(z: Vector, value: Vector, edges: Edges) -> Vector:
    return select(z > 0, value, value * edges.slope)


@jitted
def _score(edges: Edges, start: int, stop: int, group: int, _: Pointer, __: Pointer) -> None:
    inner = edges.heads * edges.channels
    for row in range(start, stop):
        _look_ahead(edges, row)
        edge = _edge_at(edges, row)
        values, own = edges.values + edges.source[edge] * inner, edges.own + group * inner
        for head in range(0, edges.heads, ROWS):
            total = cast(REAL, 0)
            for channel in range(0, WIDTH if ROWS > 1 else edges.channels, WIDTH):
                column, count = head * edges.channels + channel, _lanes_used(edges, head, channel)
                a, b = load(REAL, values + column, count), load(REAL, own + column, count)
                if ADDITIVE:
                    z = a + b + load(REAL, edges.extra + edge * inner + column, count, -0.0)
                    a, b = _leaky(z, z, edges), load(REAL, edges.attention + column, count)
                total = fma(a, b, total)
            store(edges.scores + edge * edges.heads + head, fold_rows(operator.add, total, ROW), edges.heads - head)


@jitted
def _sum(edges: Edges, start: int, stop: int, group: int, out: Pointer, attention_gradient: Pointer) -> None:
    inner = edges.heads * edges.channels
    for head in range(0, edges.heads, ROWS):
        for channel in range(0, WIDTH if ROWS > 1 else edges.channels, WIDTH):
            column, count = head * edges.channels + channel, _lanes_used(edges, head, channel)
            own, total = load(REAL, edges.own + group * inner + column, count), cast(REAL, 0)
            for first in range(start, stop, RUN):
                run = cast(REAL, 0)
                for row in range(first, first + RUN if first + RUN < stop else stop):
                    if column == 0:
                        _look_ahead(edges, row)
                    edge = _edge_at(edges, row)
                    weight = load_stretched(REAL, ROW, edges.weights + edge * edges.heads + head, edges.heads - head, 0)
                    value = load(REAL, edges.values + edges.source[edge] * inner + column, count)
                    if ADDITIVE:
                        z = value + own + load(REAL, edges.extra + edge * inner + column, count, -0.0)
                        run += _leaky(z, weight, edges)
                    else:
                        run = fma(weight, value, run)
                    if present(edges.scores):
                        scores = edges.scores + edge * edges.heads + head
                        store(scores, fold_rows(operator.add, value * own, ROW), edges.heads - head)
                total += run
            if ADDITIVE:
                # leaky_relu(z) is z times its slope, so each term of z gives its own part of this gradient.
                part = cast(WIDE, select(total == 0, 0.0, total * own))
                store(attention_gradient + column, load(WIDE, attention_gradient + column, count) + part, count)
                total *= load(REAL, edges.attention + column, count)
            store(out + column, total, count)


@Kernel
def _walk(task: int, pieces: Pieces, owners: Pointer, edges: Edges, out: Pointer, partials: Pointer) -> None:
    inner = edges.heads * edges.channels
    for piece in range(first_piece(pieces, task), first_piece(pieces, task + 1)):
        start, stop = pieces.bounds[piece], pieces.bounds[piece + pieces.gap]
        if stop - start > pieces.longest:
            pieces.skipped[0] = 1
        else:
            group = owners[piece] if present(owners) else piece
            VISIT(edges, start, stop, group, out + piece * inner, partials + task * inner)


def _most_lanes(format: str) -> int:
    return 2 * register_lanes(format) * MOST_REGISTERS


@functools.cache
def _kernel(visit: Any, additive: bool, format: str, heads: int, channels: int) -> Kernel:
    most = _most_lanes(format) // (2 if additive and visit is _sum else 1)
    width = min(next_power_of_two(channels), most)
    rows = min(next_power_of_two(heads), most // width) if width == channels else 1
    return _walk.bind(**vector_settings(format, rows * width, width), VISIT=visit, ADDITIVE=additive)


def _run(visit: Any, out: Array, source: Partition, groups: Partition, slope: float, *operands: Array) -> Array:
    """Visits all edges, with the operands of `Edges`. For GATv2's gradient, returns the part of `attention`."""
    _, _, values, _, _, attention = operands
    segments, (_, heads, channels), format = plan_of(groups).segments(), values.shape, memory.FORMATS[values.dtype]
    shape = (groups.length, heads, channels, slope)
    edges = Edges(segments.order, plan_of(source).index(), *shape, *map(memory.contiguous, operands))
    kernel, inner = _kernel(visit, attention is not None, format, heads, channels), heads * channels
    work = groups.length * inner
    parts: list[Array] = []

    def launch(pieces: Pieces, owners: Array, target: Array) -> None:
        partials = np.zeros((pieces.tasks, inner)) if attention is not None and out is not None else None
        kernel(pieces.tasks, work, values, pieces, owners, edges, target, partials)
        parts.append(partials)

    task_rows = max(ceil_div(TASK_WORK, inner or 1), (groups.length + groups.size) // _MOST_TASKS)
    launch(whole := whole_groups(segments.ptr, groups.length, task_rows, _LONGEST), None, out)
    if whole.skipped[0]:
        cuts = segments.hubs(_LONGEST, _PIECE)
        table = None if out is None else np.empty((1, 1, len(cuts.owners), inner))
        launch(cuts.pieces(ceil_div(task_rows, _PIECE)), cuts.owners, table)
        if table is not None:
            extras = reducers.Reduction(out)
            merge_pieces(reducers.SUM, format, table, cuts.firsts, cuts.owners, groups.size, values, extras)
    return None if parts[0] is None else np.concatenate(parts).sum(0).reshape(heads, channels)


def aggregate(weights: Array, values: Array, source: Partition, groups: Partition) -> Array:
    """Returns each group's sum of `weights[edge, :, None] * values[source[edge]]`."""
    out = memory.empty(values, (groups.size, *values.shape[1:]))
    _run(_sum, out, source, groups, 0.0, None, weights, values, None, None, None)
    return out


def additive_scores(
    own: Array, values: Array, extra: Array, attention: Array, source: Partition, groups: Partition, slope: float
) -> Array:
    """Returns `sum(attention * leaky_relu(own[group] + values[source] + extra), -1)` for each edge."""
    scores = memory.empty(values, (groups.length, values.shape[1]))
    _run(_score, None, source, groups, slope, scores, None, values, own, extra, attention)
    return scores


def dot_scores(own: Array, values: Array, source: Partition, groups: Partition) -> Array:
    """Returns `sum(own[group] * values[source], -1)` for each edge."""
    return additive_scores(own, values, None, None, source, groups, 0.0)


def aggregate_backward(
    grad: Array, weights: Array, values: Array, source: Partition, groups: Partition
) -> tuple[Array, Array]:
    """Returns the gradients of `weights` and `values`. Both need the destination's row, which is fetched once."""
    if not 0 < values.shape[2] <= _most_lanes(memory.FORMATS[values.dtype]):
        return dot_scores(grad, values, source, groups), aggregate(weights, grad, groups, source)
    of_weights, of_values = memory.empty(weights, weights.shape), memory.empty(values, values.shape)
    _run(_sum, of_values, groups, source, 0.0, of_weights, weights, grad, values, None, None)
    return of_weights, of_values


def additive_backward(
    grad: Array,
    own: Array,
    values: Array,
    extra: Array,
    attention: Array,
    source: Partition,
    groups: Partition,
    slope: float,
) -> tuple[Array, Array]:
    """Returns the gradient of `own`, and the part of the gradient of `attention` that is linear in `own`."""
    out = memory.empty(own, own.shape)
    part = _run(_sum, out, source, groups, slope, None, grad, values, own, extra, attention)
    return out, own.new_tensor(part, dtype=memory.torch_dtype(computed_as(memory.FORMATS[own.dtype])))
