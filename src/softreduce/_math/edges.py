"""Scores and weighted sums over the edges of a graph. A line is the edges that enter one node."""

import math

from .._program import AtSource, Elements, Line, PerChannel, PerHead, PerLine, PrecisePerLine, Symbol, program


@program
def aggregate(line: Line, values: AtSource, weights: PerHead) -> PerLine:
    return line.sum(weights * values)


@program
def dot_scores(line: Line, key: AtSource, query: PerLine) -> PerHead:
    """Its gradients are `aggregate`, along the edges and against them."""
    return line.channel_sum(query * key)


@program
def aggregate_gradients(line: Line, grad: AtSource, weights: PerHead, values: PerLine) -> tuple[PerHead, PerLine]:
    """Runs against the edges, and fetches each row of `grad` once for the gradients of both weights and values."""
    return line.channel_sum(grad * values), line.sum(weights * grad)


def _preactivation(key: Symbol, query: Symbol, edge: Symbol | None) -> Symbol:
    return query + key if edge is None else query + key + edge


@program
def additive_scores(
    line: Line, key: AtSource, query: PerLine, edge: Elements | None, attention: PerChannel, slope: float
) -> PerHead:
    z = _preactivation(key, query, edge)
    return line.channel_sum(attention * z.where(z > 0, z * slope))


@program
def additive_scores_gradient(
    line: Line, key: AtSource, query: PerLine, edge: Elements | None, attention: PerChannel, grad: PerHead, slope: float
) -> tuple[PerLine, PrecisePerLine]:
    """Returns the gradient of `query`, and each node's part of the gradient of `attention`.

    The activation is `z` times its slope, so each term of `z` gives a part of its own. This is that of `query`.
    """
    through_activation = line.sum(grad.where(_preactivation(key, query, edge) > 0, grad * slope))
    adds_nothing = through_activation == 0
    if line.is_differentiated:  # A gradient of 0 may itself have a slope, as in a Hessian-vector product.
        query = query.masked_fill(adds_nothing & (query.abs() < math.inf).logical_not(), 0)
        return through_activation * attention, through_activation * query
    return through_activation * attention, (through_activation * query).masked_fill(adds_nothing, 0)


@program
def activation_sums(
    line: Line, key: AtSource, query: PerLine, edge: Elements | None, grad: PerHead, slope: float
) -> PerLine:
    """The part of that gradient which is linear in `grad`. It and `activation_dots` are each other's adjoint."""
    return line.sum(grad.where(_preactivation(key, query, edge) > 0, grad * slope))


@program
def activation_dots(
    line: Line, key: AtSource, query: PerLine, edge: Elements | None, direction: PerLine, slope: float
) -> PerHead:
    return line.channel_sum(direction.where(_preactivation(key, query, edge) > 0, direction * slope))
