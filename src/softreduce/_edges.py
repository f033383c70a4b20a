"""Sends each node's values along the edges of a graph, and reduces what arrives."""

import math
from typing import get_args

from ._arguments import as_factors, backend_of, choice, fx_leaf, same_floats
from ._backends import Backend
from ._groups import Groups, GroupsLike, as_partition
from ._types import Activation, Array, ArrayLike, EdgeReduction, Messages, Partition

_REDUCTIONS = get_args(EdgeReduction)


@fx_leaf
def edge_aggregate(
    weights: ArrayLike | None,
    values: ArrayLike,
    source: GroupsLike,
    groups: GroupsLike,
    *,
    size: int | None = None,
    reduce: EdgeReduction = "sum",
    edge: ArrayLike | None = None,
    edge_projection: ArrayLike | None = None,
    activation: Activation | None = None,
    scale: ArrayLike = 1.0,
) -> ArrayLike:
    """Reduces, for each node, the messages `weights * activation(values[source] + edge)` of its incoming edges.

    The messages are never held in memory, forward or backward.

    Args:
        weights: None, `(edges,)`, or `(edges, heads)`.
        values: `(sources, channels)` or `(sources, heads, channels)`.
        source: Each edge's row of `values`, as a 1-D index or a `Groups`.
        groups: Each edge's destination, likewise.
        size: The number of destinations. By default, the largest plus one.
        reduce: "sum", "mean", "min" or "max", where ties share the gradient evenly; or "softmax", which sums each
            channel's messages weighted by their own softmax.
        edge: A row like those of `values` for each edge, or `(edges, features)` with `edge_projection`.
        edge_projection: `(channels, features)`, or `(heads * channels, features)`. It turns `edge` into
            `edge @ edge_projection.T`, which is then not kept for the backward pass.
        activation: None or "relu".
        scale: Multiplies the messages inside the softmax: a number, or an array that broadcasts to a row of `values`.

    Returns:
        A row like those of `values` for each destination, with 0 for a node that has no incoming edge.

    Example:
        >>> edge_aggregate([1.0, 10.0], [[2.0], [4.0]], source=[0, 1], groups=[0, 0])
        array([[42.]])
        >>> edge_aggregate(None, [[2.0, 7.0], [4.0, 5.0]], source=[0, 1], groups=[0, 0], reduce="max")
        array([[4., 7.]])
    """
    choice(reduce, _REDUCTIONS, "reduce")
    if activation is not None:
        choice(activation, get_args(Activation), "activation")
    return aggregate_messages(
        Messages(values, weights, edge, edge_projection, scale), source, groups, size, reduce, activation is not None
    )


def aggregate_messages(
    given: Messages[ArrayLike], source: GroupsLike, groups: GroupsLike, size: int | None, how: str, has_relu: bool
) -> ArrayLike:
    """`edge_aggregate`, with its options checked. `how` may also be "fixed softmax"."""
    named = {"values": given.values, "edge": given.edge, "edge_projection": given.projection}
    if given.weights is None:
        backend, weights = backend_of(given.values), None
        values, edge, projection = same_floats(backend, **named)
    else:
        backend = backend_of(given.weights)
        weights, values, edge, projection = same_floats(backend, weights=given.weights, **named)
    if values.ndim == 0:
        raise ValueError("values is a single number, but it needs a row for each source.")
    shape, row = tuple(values.shape[1:]), _heads_and_channels(weights, values)
    source = end_of(backend, source, "source", values, None if weights is None else weights.shape[0])
    groups, edges = as_partition(backend, groups, size, values, source.length, keeps=True), source.length
    if projection is not None:
        if edge is None or edge.ndim != 2:
            raise ValueError("edge_projection needs edge, with the shape (edges, features).")
        require_shape(projection, "edge_projection", (math.prod(shape), edge.shape[1]), "(channels, features)")
        require_shape(edge, "edge", (edges, edge.shape[1]), "(edges, features)")
    elif edge is not None:
        require_shape(edge, "edge", (edges, *shape), "a row like those of values for each edge")
        edge = edge.reshape(edges, *row)
    messages = Messages(
        values=values if shape == row else values.reshape(values.shape[0], *row),
        weights=weights if weights is None or weights.ndim == 2 else weights.reshape(edges, 1),
        edge=edge,
        projection=projection,
        scale=_scale(backend, given.scale, values, row, how),
    )
    result = backend.reduce_messages(messages, source, groups, how, has_relu=has_relu)
    return result if shape == row else result.reshape(groups.size, *shape)


def _heads_and_channels(weights: Array | None, values: Array) -> tuple[int, int]:
    """All of a row is one head, unless its heads have weights of their own."""
    if weights is not None and weights.ndim == 2 and values.ndim == 3 and weights.shape[1] == values.shape[1]:
        return values.shape[1], values.shape[2]
    if weights is not None and not (weights.ndim == 1 or (weights.ndim == 2 and weights.shape[1] == 1)):
        raise ValueError(
            f"weights has shape {tuple(weights.shape)} and values has shape {tuple(values.shape)}, but weights must be "
            "(edges,), or (edges, heads) for values of the shape (sources, heads, channels)."
        )
    return 1, math.prod(values.shape[1:])


def _scale(backend: Backend[Array], scale: ArrayLike, values: Array, row: tuple[int, int], how: str) -> Array | None:
    if type(scale) in (int, float) and scale == 1:
        return None
    if not how.endswith("softmax"):
        raise ValueError(f"scale is only for reduce='softmax', but reduce is {how!r}. Use weights instead.")
    if type(scale) in (int, float):
        if not math.isfinite(scale):
            raise ValueError(f"scale is {scale}, but it must be finite.")
        return backend.filled(values, row, scale)
    scale, shape = backend.as_companion(scale, values, "scale"), tuple(values.shape[1:])
    if scale.ndim > len(shape) or any(scale.shape[at] not in (1, shape[at]) for at in range(-scale.ndim, 0)):
        raise ValueError(f"scale has shape {tuple(scale.shape)}, but it must broadcast to a row of values, {shape}.")
    return backend.broadcast_to(as_factors(backend, scale, values), shape).reshape(row)


def end_of(backend: Backend[Array], index: GroupsLike, name: str, nodes: Array, edges: int | None) -> Partition:
    if isinstance(index, Groups) and index.size != nodes.shape[0]:
        raise ValueError(
            f"{name} has {index.size} groups, but it selects from data of shape {tuple(nodes.shape)}. "
            f"Build it with size={nodes.shape[0]}."
        )
    return as_partition(backend, index, nodes.shape[0], nodes, edges, name, keeps=True)


def require_shape(x: Array, name: str, shape: tuple[int, ...], meaning: str) -> None:
    if x.shape != shape:
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but it must be {meaning}, here {shape}.")
