"""The primitives over edges: their shapes and gradient rules."""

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
_ADDITIVE = f"Tensor own, Tensor values, Tensor? extra, Tensor attention, {_ENDS}, float slope"


def _per_edge(own: Tensor, groups: Partition) -> Tensor:
    return own.new_empty((groups.length, own.shape[1]))


def _save(ctx: Any, arguments: Any, _: Tensor) -> None:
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
    own, values = ctx.saved_tensors
    return (
        aggregate(grad, values, ctx.source, ctx.groups) if ctx.needs_input_grad[0] else None,
        aggregate(grad, own, ctx.groups, ctx.source) if ctx.needs_input_grad[1] else None,
    )


def _save_additive(ctx: Any, arguments: Any, _: Tensor) -> None:
    ctx.save_for_backward(*arguments[:4])
    ctx.options = arguments[4:]


def _additive_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (own, values, extra, attention), (source, groups, slope) = ctx.saved_tensors, ctx.options
    of_own, own_part = additive_backward(grad, own, values, extra, attention, source, groups, slope)
    of_values, values_part = additive_backward(grad, values, own, extra, attention, groups, source, slope)
    of_extra, of_attention = None, own_part + values_part
    if extra is not None:
        each, ends = singletons(groups.length, grad), gather(own, groups, 0) + gather(values, source, 0)
        of_extra, extra_part = additive_backward(grad, extra, ends, None, attention, each, each, slope)
        of_attention = of_attention + extra_part
    return of_own, of_values, of_extra, of_attention.to(attention.dtype)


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
    f"Tensor own, Tensor values, {_ENDS}",
    check=operands.dot_scores,
    fake=lambda own, values, source, groups: _per_edge(own, groups),
    save=_save,
    backward=_dot_gradient,
    differentiable=2,
)
additive_backward = Primitive(
    "additive_backward",
    f"Tensor grad, {_ADDITIVE}",
    outputs=2,
    check=operands.additive_backward,
    fake=lambda grad, own, *_: (own.new_empty(own.shape), own.new_empty(own.shape[1:], dtype=accumulator(own.dtype))),
)
additive_scores = Primitive(
    "additive_scores",
    _ADDITIVE,
    check=operands.additive_scores,
    fake=lambda own, *rest: _per_edge(own, rest[-2]),
    save=_save_additive,
    backward=_additive_gradient,
    differentiable=4,
)
