"""Scores and weighted sums over edges: sweeps whose elements are gathered as they are loaded."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .._backends.torch.tensors import accumulator
from .._types import Partition
from .operands import add, bits, dense, fetch, itself, per_line, put, scalar
from .partitions import plan_of
from .reductions import keep
from .sweep import Operation, sweep


class Edges(NamedTuple):
    out: Tensor
    parts: Tensor | None  # Each group's part of the gradient of `attention`.
    source: Tensor
    group: Tensor
    heads: Any
    channels: Any
    slope: int
    weights: Tensor | None
    theirs: Tensor  # The sources' values. Triton's tuples keep the name `values` for themselves.
    own: Tensor | None
    extra: Tensor | None
    attention: Tensor | None


@triton.jit
def _at(nodes, index, edge, has_edge, column, valid, edges):
    node = fetch(index + edge, has_edge).to(tl.int64)
    return fetch(nodes + node * (edges.heads * edges.channels) + column, valid)


@triton.jit
def _leaky(z, value, flat, valid, edges):
    """Returns `value`, or with None the activation, scaled by the slope of the activation of `z` and `extra`."""
    if edges.extra is not None:
        z += fetch(edges.extra + flat, valid)
    result = z if value is None else value
    return tl.where(z > 0, result, result * scalar(edges.slope, z))


@triton.jit
def _load_product(place, edges):
    """The data is `(edges * heads, channels)`."""
    edge, column = place.outer // edges.heads, place.outer % edges.heads * edges.channels + place.row
    value = _at(edges.theirs, edges.source, edge, place.at_home, column, place.valid, edges)
    own = _at(edges.own, edges.group, edge, place.at_home, column, place.valid, edges)
    if edges.attention is None:
        return (value * own,)
    else:
        activation = _leaky(value + own, None, place.flat, place.valid, edges)
        return (activation * fetch(edges.attention + column, place.valid),)


@triton.jit
def _load_weighted(place, edges):
    """The data is `(edges, heads * channels)`."""
    weight = fetch(edges.weights + place.row * edges.heads + place.column // edges.channels, place.valid)
    value = _at(edges.theirs, edges.source, place.row, place.walked, place.column, place.valid, edges)
    if edges.attention is None:
        return (weight * value,)
    else:
        return (_leaky(value + per_line(edges.own, place), weight, place.flat, place.valid, edges),)


@triton.jit
def _finish_pulls(state, place, edges):
    pull = state[0]
    attention = fetch(edges.attention + tl.broadcast_to(place.column, pull.shape), place.at_home)
    put(edges.out + place.home, pull * attention, place.at_home)
    put(edges.parts + place.home, tl.where(pull == 0, 0, pull * per_line(edges.own, place)), place.at_home)


_SCORES = Operation(_load_product, itself, add, (0,), finish=keep, operands=2)
_SUM = Operation(_load_weighted, itself, add, (0,), finish=keep)
_PULLS = _SUM._replace(finish=_finish_pulls)


def _run(
    operation: Operation, out: Tensor, parts: Any, source: Partition, groups: Partition, slope: float, *operands: Any
) -> Tensor:
    _, heads, channels = operands[1].shape
    ends, sizes = (plan_of(source).index, plan_of(groups).index), (tl.constexpr(heads), tl.constexpr(channels))
    edges = Edges(out, parts, *ends, *sizes, bits(slope), *map(dense, operands))
    if operation is _SCORES:
        sweep(operation, out, (groups.length * heads, channels), 1, None, edges)
    else:
        sweep(operation, out, (groups.length, heads * channels), 0, groups, edges)
    return out


def aggregate(weights: Tensor, values: Tensor, source: Partition, groups: Partition) -> Tensor:
    out = values.new_empty((groups.size, *values.shape[1:]))
    return _run(_SUM, out, None, source, groups, 0.0, weights, values, None, None, None)


def additive_scores(
    own: Tensor, values: Tensor, extra: Any, attention: Any, source: Partition, groups: Partition, slope: float
) -> Tensor:
    out = values.new_empty((groups.length, values.shape[1]))
    return _run(_SCORES, out, None, source, groups, slope, None, values, own, extra, attention)


def dot_scores(own: Tensor, values: Tensor, source: Partition, groups: Partition) -> Tensor:
    return additive_scores(own, values, None, None, source, groups, 0.0)


def aggregate_backward(
    grad: Tensor, weights: Tensor, values: Tensor, source: Partition, groups: Partition
) -> tuple[Tensor, Tensor]:
    return dot_scores(grad, values, source, groups), aggregate(weights, grad, groups, source)


def additive_backward(
    grad: Tensor,
    own: Tensor,
    values: Tensor,
    extra: Any,
    attention: Tensor,
    source: Partition,
    groups: Partition,
    slope: float,
) -> tuple[Tensor, Tensor]:
    out, parts = own.new_empty(own.shape), own.new_empty(own.shape, dtype=accumulator(own.dtype))
    return _run(_PULLS, out, parts, source, groups, slope, grad, values, own, extra, attention), parts.sum(0)
