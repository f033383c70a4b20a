"""The primitives that reduce messages. Linear ones are each other's gradients, and so have derivatives of any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._engine import Engine
from ..._operations import Form
from ..._types import Messages, Partition
from . import operands, projected_edges
from .edges import ENDS, aggregate
from .indices import counts_of, singletons
from .operator import Primitive, gradients_by_formula
from .reductions import gather
from .rules import like, with_length
from .tensors import accumulator, astype, needs_grad

_MESSAGES = (
    f"Tensor values, Tensor? weights, Tensor? edge, Tensor? projection, Tensor? scale, {ENDS}, str how, bool relu"
)
_OPERANDS = len(Messages._fields)
_LINEAR = ("sum", "mean")


def reduce_messages(
    messages: Messages[Tensor], source: Partition, groups: Partition, how: str, *, has_relu: bool
) -> Tensor:
    values, weights, edge, projection, _ = messages
    if has_relu or how not in _LINEAR:
        with_state = how not in _LINEAR and any(each is not None and needs_grad(each) for each in messages)
        return _nonlinear(*messages, source, groups, how, has_relu, with_state)[0]
    if weights is not None and how == "mean":
        weights = astype(weights / gather(_counts(groups, weights), groups, 0).unsqueeze(1), weights.dtype)

    def reduced(rows: Tensor, source: Partition) -> Tensor:
        return _neighbours(rows, source, groups, how) if weights is None else aggregate(weights, rows, source, groups)

    if edge is None:
        return reduced(values, source)
    if projection is not None:
        edge = astype(edge @ projection.T, values.dtype).unflatten(1, values.shape[1:])
    return reduced(values, source) + reduced(edge, singletons(groups.length, edge))


def _counts(groups: Partition, like: Tensor) -> Tensor:
    return counts_of(groups).to(accumulator(like.dtype)).clamp_min(1)


def _save_ends(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    ctx.options = arguments[1:]


def _neighbours_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    source, groups, how = ctx.options
    share = grad if how == "sum" else grad / _counts(groups, grad).view(-1, 1, 1)
    return (astype(_neighbours(share, groups, source, "sum"), grad.dtype),)


_neighbours: Primitive = Primitive(
    "reduce_neighbours",
    f"Tensor values, {ENDS}, str how",
    check=operands.reduce_neighbours,
    fake=lambda values, source, groups, _: with_length(values, 0, groups.size),
    save=_save_ends,
    backward=_neighbours_gradient,
    tangent=lambda arguments, _, of_values: _neighbours(of_values, *arguments[1:]),
)


def _forward(engine: Engine, *arguments: Any) -> tuple[Tensor, ...]:
    messages, (source, groups, how, has_relu, with_state) = Messages(*arguments[:_OPERANDS]), arguments[_OPERANDS:]
    result, *state = projected_edges.forward(engine, messages, source, groups, Form(how, has_relu), with_state)
    return result, *[result.new_empty(0, dtype=accumulator(result.dtype)) if x is None else x for x in state]


def _fake_forward(values: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    groups, how, _, with_state = rest[-4:]
    result = with_length(values, 0, groups.size)
    shape = result.shape if with_state and how not in _LINEAR else (0,)
    return result, *[values.new_empty(shape, dtype=accumulator(values.dtype)) for _ in range(2)]


def _backward(engine: Engine, share: Tensor, anchor: Tensor | None, result: Tensor | None, *rest: Any) -> Any:
    messages, (source, groups, how, has_relu, wanted) = Messages(*rest[:_OPERANDS]), rest[_OPERANDS:]
    upstream = {"share": share, "anchor": anchor, "result": result}
    gradients = projected_edges.backward(engine, messages, source, groups, Form(how, has_relu), wanted, upstream)
    return tuple(messages.values.new_empty(0) if each is None else each for each in gradients)


def _fake_backward(share: Tensor, anchor: Tensor | None, result: Tensor | None, values: Tensor, *rest: Any) -> Any:
    others = zip(rest[: _OPERANDS - 1], rest[-1][1:], strict=True)
    return like(values), *[like(x) if is_wanted else values.new_empty(0) for x, is_wanted in others]


def _save(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
    ctx.options = _, _, how, _, _ = arguments[_OPERANDS:]
    ctx.save_for_backward(*arguments[:_OPERANDS], results[0] if how == "softmax" else None, *results[1:])


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (*messages, result, anchor, divisor), (source, groups, how, has_relu, with_state) = ctx.saved_tensors, ctx.options
    wanted = ctx.needs_input_grad[:_OPERANDS]
    if torch.is_grad_enabled() or not (with_state or how in _LINEAR):  # Autograd could not see through the state.
        return gradients_by_formula(lambda *each: _nonlinear.formula(*each)[0], (*messages, *ctx.options), wanted, grad)
    if how in _LINEAR:
        anchor, divisor = None, _counts(groups, grad).view(-1, 1, 1) if how == "mean" else None
    if how == "fixed softmax":
        wanted = (*wanted[:-1], False)
    share = grad if divisor is None else grad / divisor
    gradients = _nonlinear_backward(share, anchor, result, *messages, source, groups, how, has_relu, list(wanted))
    return tuple(each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))


_nonlinear_backward = Primitive(
    "reduce_messages_backward",
    f"Tensor share, Tensor? anchor, Tensor? result, {_MESSAGES}, bool[] wanted",
    outputs=_OPERANDS,
    check=operands.reduce_messages_backward,
    kernel=_backward,
    fake=_fake_backward,
    batched=None,
    folds_groups=False,
)
_nonlinear: Primitive = Primitive(
    "reduce_messages",
    f"{_MESSAGES}, bool with_state",
    outputs=3,
    check=operands.reduce_messages,
    kernel=_forward,
    fake=_fake_forward,
    save=_save,
    backward=_gradient,
    differentiable=_OPERANDS,
    batched=None,
)
