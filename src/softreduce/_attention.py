"""Attention over the edges of a graph. Nothing here makes a tensor of `edges x heads x channels`."""

from typing import Any

from ._arguments import (
    backend_of,
    fraction,
    fx_leaf,
    number,
    same_floats,
)
from ._backends import Backend
from ._edges import end_of, require_shape
from ._groups import GroupsLike, as_partition
from ._types import Array, ArrayLike, Partition


@fx_leaf
def graph_attention(
    scores: ArrayLike,
    values: ArrayLike,
    source: GroupsLike,
    groups: GroupsLike,
    *,
    size: int | None = None,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """Gives each node the sum of its sources' values, weighted by the softmax of its incoming edges' scores.

    Args:
        scores: `(edges, heads)`. An edge with a score of -inf gets weight 0.
        values: `(sources, heads, channels)`.
        source: Each edge's row of `values`, as a 1-D index or a `Groups`.
        groups: Each edge's destination, as a 1-D index or a `Groups`.
        size: The number of destinations. By default, the largest plus one.
        dropout: The probability of dropping a weight; pass 0 outside training. It draws from the global generator of
            PyTorch or NumPy.
        return_weights: Also return the `(edges, heads)` weights, after dropout and in the edges' own order.

    Returns:
        `(size, heads, channels)`, with 0 for a node that has no incoming edge; or that and the weights.

    Example:
        >>> graph_attention([[0.0], [0.0]], [[[2.0]], [[4.0]]], source=[0, 1], groups=[1, 1])[:, 0, 0]
        array([0., 3.])
    """
    backend = backend_of(scores)
    scores, values = same_floats(backend, scores=scores, values=values)
    if scores.ndim != 2 or values.ndim != 3 or scores.shape[1] != values.shape[1]:
        raise ValueError(
            f"scores has shape {tuple(scores.shape)} and values has shape {tuple(values.shape)}, but they must be "
            "(edges, heads) and (sources, heads, channels). For one head, add an axis of length 1."
        )
    source = end_of(backend, source, "source", values, scores.shape[0])
    groups = as_partition(backend, groups, size, scores, scores.shape[0], keeps=True)
    dropout = fraction(dropout, "dropout")
    weights = backend.softmax(scores, axis=0, groups=groups)
    if dropout:
        weights = backend.dropout(weights, dropout)
    result = backend.aggregate(weights, values, source, groups)
    return (result, weights) if return_weights else result


@fx_leaf
def dot_product_scores(
    query: ArrayLike, key: ArrayLike, source: GroupsLike, groups: GroupsLike, *, scale: float = 1.0
) -> ArrayLike:
    """Returns `scale * sum(query[groups] * key[source], -1)`, of shape `(edges, heads)`.

    Args:
        query: `(destinations, heads, channels)`.
        key: `(sources, heads, channels)`.
        source: Each edge's row of `key`, as a 1-D index or a `Groups`.
        groups: Each edge's row of `query`, likewise.
        scale: Transformers use `channels ** -0.5`.

    Example:
        >>> dot_product_scores([[[1.0, 2.0]]], [[[3.0, 4.0]]], source=[0], groups=[0])
        array([[11.]])
    """
    backend = backend_of(query)
    query, key = same_floats(backend, query=query, key=key)
    scores = backend.dot_scores(query, key, *_scored_ends(backend, query, key, source, groups))
    return scores if (scale := number(scale, "scale")) == 1 else backend.astype(scores * scale, scores.dtype)


@fx_leaf
def gatv2_scores(
    query: ArrayLike,
    key: ArrayLike,
    attention: ArrayLike,
    source: GroupsLike,
    groups: GroupsLike,
    *,
    negative_slope: float = 0.2,
    edge: ArrayLike | None = None,
) -> ArrayLike:
    """Returns `sum(attention * leaky_relu(query[groups] + key[source] + edge), -1)`, of shape `(edges, heads)`.

    With one channel and an `attention` of 1, this is the score of the original GAT.

    Args:
        query: `(destinations, heads, channels)`.
        key: `(sources, heads, channels)`.
        attention: `(heads, channels)`.
        source: Each edge's row of `key`, as a 1-D index or a `Groups`.
        groups: Each edge's row of `query`, likewise.
        negative_slope: The slope of `leaky_relu` below 0.
        edge: `(edges, heads, channels)`: projected edge features, if there are any.

    Example:
        >>> gatv2_scores([[[1.0, -9.0]]], [[[3.0, 4.0]]], [[1.0, 1.0]], source=[0], groups=[0])
        array([[3.]])
    """
    backend = backend_of(query)
    query, key, attention, edge = same_floats(backend, query=query, key=key, attention=attention, edge=edge)
    source, groups = _scored_ends(backend, query, key, source, groups)
    require_shape(attention, "attention", tuple(query.shape[1:]), "(heads, channels)")
    if edge is not None:
        require_shape(edge, "edge", (groups.length, *query.shape[1:]), "(edges, heads, channels)")
    return backend.additive_scores(
        query, key, edge, attention, source, groups, number(negative_slope, "negative_slope")
    )


def _scored_ends(
    backend: Backend[Array], query: Array, key: Array, source: GroupsLike, groups: GroupsLike
) -> tuple[Partition, Partition]:
    if query.ndim != 3 or query.shape[1:] != key.shape[1:]:
        raise ValueError(
            f"query has shape {tuple(query.shape)} and key has shape {tuple(key.shape)}, but they must be "
            "(destinations, heads, channels) and (sources, heads, channels)."
        )
    source, groups = (
        end_of(backend, source, "source", key, edges=None),
        end_of(backend, groups, "groups", query, edges=None),
    )
    if source.length != groups.length:
        raise ValueError(f"source has {source.length} entries and groups has {groups.length}. Give both one per edge.")
    return source, groups
