"""Scores and weighted sums over edges, which lead from `source` to `groups`."""

from typing import Any

from .._engine import Engine
from .._math import edges
from .._types import Data, Partition
from .reductions import sum_of_rows


def aggregate(engine: Engine, weights: Data, values: Data, source: Partition, groups: Partition) -> Data:
    return engine.run(edges.aggregate, 0, groups, source=source, values=values, weights=weights)


def aggregate_backward(
    engine: Engine, grad: Data, weights: Data, values: Data, source: Partition, groups: Partition
) -> tuple[Data, Data]:
    """Returns the gradients of `weights` and `values`."""
    return engine.run(edges.aggregate_gradients, 0, source, source=groups, grad=grad, weights=weights, values=values)


def dot_scores(engine: Engine, query: Data, key: Data, source: Partition, groups: Partition) -> Data:
    return engine.run(edges.dot_scores, 0, groups, source=source, key=key, query=query)


def additive_scores(
    engine: Engine,
    query: Data,
    key: Data,
    edge: Data | None,
    attention: Data,
    source: Partition,
    groups: Partition,
    slope: float,
) -> Data:
    operands: dict[str, Any] = {"key": key, "query": query, "edge": edge, "attention": attention}
    return engine.run(edges.additive_scores, 0, groups, source=source, **operands, slope=slope)


def additive_backward(
    engine: Engine,
    grad: Data,
    query: Data,
    key: Data,
    edge: Data | None,
    attention: Data,
    source: Partition,
    groups: Partition,
    slope: float,
) -> tuple[Data, Data]:
    """Returns the gradient of `query`, and the part of the gradient of `attention` that is linear in `query`."""
    operands: dict[str, Any] = {"key": key, "query": query, "edge": edge, "attention": attention, "grad": grad}
    of_query, parts = engine.run(edges.additive_scores_gradient, 0, groups, source=source, **operands, slope=slope)
    return of_query, sum_of_rows(engine, parts)


def activation_sums(
    engine: Engine,
    grad: Data,
    query: Data,
    key: Data,
    edge: Data | None,
    source: Partition,
    groups: Partition,
    slope: float,
) -> Data:
    return engine.run(
        edges.activation_sums, 0, groups, source=source, key=key, query=query, edge=edge, grad=grad, slope=slope
    )


def activation_dots(
    engine: Engine,
    direction: Data,
    query: Data,
    key: Data,
    edge: Data | None,
    source: Partition,
    groups: Partition,
    slope: float,
) -> Data:
    operands: dict[str, Any] = {"key": key, "query": query, "edge": edge, "direction": direction}
    return engine.run(edges.activation_dots, 0, groups, source=source, **operands, slope=slope)
