"""The primitives over edges: their shapes and gradient rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._types import Partition
from . import operands
from .indices import singletons
from .operator import Primitive
from .primitives import gather
from .tensors import accumulator

_ENDS = "Groups source, Groups groups"
# Stored programs pass the query, the key and the edge features under these names.
_QUERY_AND_KEY = "Tensor own, Tensor values"
_ADDITIVE = f"{_QUERY_AND_KEY}, Tensor? extra, Tensor attention, {_ENDS}, float slope"


def _per_edge(query: Tensor, groups: Partition) -> Tensor:
    return query.new_empty((groups.length, query.shape[1]))


def _save(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    ctx.save_for_backward(*arguments[:2])
    ctx.source, ctx.groups = arguments[2:]


def _aggregate_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    weights, values = ctx.saved_tensors
    if all(ctx.needs_input_grad[:2]) and not torch.is_grad_enabled():
        return aggregate_backward(grad, weights, values, ctx.source, ctx.groups)
    return (
        dot_scores(grad, values, ctx.source, ctx.groups) if ctx.needs_input_grad[0] else None,
        aggregate(weights, grad, ctx.groups, ctx.source) if ctx.needs_input_grad[1] else None,
    )


def _dot_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    query, key = ctx.saved_tensors
    return (
        aggregate(grad, key, ctx.source, ctx.groups) if ctx.needs_input_grad[0] else None,
        aggregate(grad, query, ctx.groups, ctx.source) if ctx.needs_input_grad[1] else None,
    )


def _save_additive(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    ctx.save_for_backward(*arguments[:4])
    ctx.options = arguments[4:]


def _additive_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (query, key, edge, attention), (source, groups, slope) = ctx.saved_tensors, ctx.options
    of_query, query_part = additive_backward(grad, query, key, edge, attention, source, groups, slope)
    of_key, key_part = additive_backward(grad, key, query, edge, attention, groups, source, slope)
    of_edge, of_attention = None, query_part + key_part
    if edge is not None:
        each, ends = singletons(groups.length, grad), gather(query, groups, 0) + gather(key, source, 0)
        of_edge, edge_part = additive_backward(grad, edge, ends, None, attention, each, each, slope)
        of_attention = of_attention + edge_part
    return of_query, of_key, of_edge, of_attention.to(attention.dtype)


aggregate_backward = Primitive(
    "aggregate_backward",
    f"Tensor grad, Tensor weights, Tensor values, {_ENDS}",
    outputs=2,
    check=operands.aggregate_backward,
    fake=lambda grad, weights, values, *_: (weights.new_empty(weights.shape), values.new_empty(values.shape)),
)
aggregate = Primitive(
    "aggregate",
    f"Tensor weights, Tensor values, {_ENDS}",
    check=operands.aggregate,
    fake=lambda weights, values, source, groups: values.new_empty((groups.size, *values.shape[1:])),
    save=_save,
    backward=_aggregate_gradient,
    differentiable=2,
)
dot_scores = Primitive(
    "dot_scores",
    f"{_QUERY_AND_KEY}, {_ENDS}",
    check=operands.dot_scores,
    fake=lambda query, key, source, groups: _per_edge(query, groups),
    save=_save,
    backward=_dot_gradient,
    differentiable=2,
    folds_groups=False,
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
    save=_save_additive,
    backward=_additive_gradient,
    differentiable=4,
    folds_groups=False,
)
