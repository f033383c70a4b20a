"""The primitives over edges: their shapes and gradient rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._types import Partition
from . import operands
from .indices import singletons
from .operator import Primitive, saved_arguments
from .reductions import gather
from .rules import add, like
from .tensors import accumulator

ENDS = "Groups source, Groups groups"
# Stored programs pass the query, the key and the edge features under these names.
_QUERY_AND_KEY = "Tensor own, Tensor values"
_ADDITIVE = f"{_QUERY_AND_KEY}, Tensor? extra, Tensor attention, {ENDS}, float slope"
_PREACTIVATION = f"Tensor query, Tensor key, Tensor? edge, {ENDS}, float slope"


def _per_edge(query: Tensor, groups: Partition) -> Tensor:
    return query.new_empty((groups.length, query.shape[1]))


def _bilinear_tangent(primitive: Primitive, arguments: Sequence[Any], of_a: Tensor | None, of_b: Tensor | None) -> Any:
    a, b, *ends = arguments
    return add(None if of_a is None else primitive(of_a, b, *ends), None if of_b is None else primitive(a, of_b, *ends))


def _aggregate_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    weights, values, source, groups = saved_arguments(ctx)
    if all(ctx.needs_input_grad[:2]) and not torch.is_grad_enabled():
        return aggregate_backward(grad, weights, values, source, groups)
    return (
        dot_scores(grad, values, source, groups) if ctx.needs_input_grad[0] else None,
        aggregate(weights, grad, groups, source) if ctx.needs_input_grad[1] else None,
    )


def _dot_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    query, key, source, groups = saved_arguments(ctx)
    return (
        aggregate(grad, key, source, groups) if ctx.needs_input_grad[0] else None,
        aggregate(grad, query, groups, source) if ctx.needs_input_grad[1] else None,
    )


def _additive_parts(
    grad: Tensor, query: Tensor, key: Tensor, edge: Tensor | None, attention: Tensor, *rest: Any
) -> Any:
    """Returns what `additive_backward` does. For a second derivative, it is built from parts that have their own."""
    if not torch.is_grad_enabled():
        return additive_backward(grad, query, key, edge, attention, *rest)
    sums = activation_sums(grad, *[x if x is None else x.detach() for x in (query, key, edge)], *rest)
    # A node with no edges may hold anything.
    return sums * attention, (sums * query.nan_to_num(0, 0, 0)).sum(0, dtype=accumulator(query.dtype))


def _additive_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    query, key, edge, attention, source, groups, slope = saved_arguments(ctx)
    of_query, query_part = _additive_parts(grad, query, key, edge, attention, source, groups, slope)
    of_key, key_part = _additive_parts(grad, key, query, edge, attention, groups, source, slope)
    of_edge, of_attention = None, query_part + key_part
    if edge is not None:
        each = singletons(groups.length, grad)
        ends = gather(query.detach(), groups, 0) + gather(key.detach(), source, 0)
        of_edge, edge_part = _additive_parts(grad, edge, ends, None, attention, each, each, slope)
        of_attention = of_attention + edge_part
    return of_query, of_key, of_edge, of_attention.to(attention.dtype)


aggregate_backward = Primitive(
    "aggregate_backward",
    f"Tensor grad, Tensor weights, Tensor values, {ENDS}",
    outputs=2,
    check=operands.aggregate_backward,
    fake=lambda grad, weights, values, *_: (weights.new_empty(weights.shape), values.new_empty(values.shape)),
)
aggregate: Primitive = Primitive(
    "aggregate",
    f"Tensor weights, Tensor values, {ENDS}",
    check=operands.aggregate,
    fake=lambda weights, values, source, groups: values.new_empty((groups.size, *values.shape[1:])),
    backward=_aggregate_gradient,
    tangent=lambda arguments, _, *tangents: _bilinear_tangent(aggregate, arguments, *tangents),
    differentiable=2,
)
dot_scores: Primitive = Primitive(
    "dot_scores",
    f"{_QUERY_AND_KEY}, {ENDS}",
    check=operands.dot_scores,
    fake=lambda query, key, source, groups: _per_edge(query, groups),
    backward=_dot_gradient,
    tangent=lambda arguments, _, *tangents: _bilinear_tangent(dot_scores, arguments, *tangents),
    differentiable=2,
    folds_groups=False,
)
activation_sums: Primitive = Primitive(
    "activation_sums",
    f"Tensor grad, {_PREACTIVATION}",
    check=operands.activation_sums,
    fake=lambda grad, query, *_: like(query),
    backward=lambda ctx, direction: (activation_dots(direction, *saved_arguments(ctx)[1:]),),
)
activation_dots: Primitive = Primitive(
    "activation_dots",
    f"Tensor direction, {_PREACTIVATION}",
    check=operands.activation_dots,
    fake=lambda direction, query, *rest: _per_edge(query, rest[-2]),
    backward=lambda ctx, grad: (activation_sums(grad, *saved_arguments(ctx)[1:]),),
)
additive_backward = Primitive(
    "additive_backward",
    f"Tensor grad, {_ADDITIVE}",
    outputs=2,
    check=operands.additive_backward,
    fake=lambda grad, query, *_: (
        query.new_empty(query.shape),
        query.new_empty(query.shape[1:], dtype=accumulator(query.dtype)),
    ),
)
additive_scores = Primitive(
    "additive_scores",
    _ADDITIVE,
    check=operands.additive_scores,
    fake=lambda query, *rest: _per_edge(query, rest[-2]),
    backward=_additive_gradient,
    differentiable=4,
    folds_groups=False,
)
