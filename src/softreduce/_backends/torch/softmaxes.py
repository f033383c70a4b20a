"""The primitives of softmax, logsumexp and entropy, with their rules to second order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._types import Partition
from . import formulas, operands
from .operator import Primitive, saved_arguments
from .rules import add, like, per_group
from .tensors import accumulator

_LINES = "Groups groups, int axis"
_OF_RESULT = f"Tensor y, {_LINES}, float scale"
_OF_INPUT = f"Tensor x, Tensor? mask, {_LINES}"


def _softmax_tangent(direction: Tensor, y: Tensor, *options: Any) -> Tensor:
    *lines_and_scale, log = options
    return log_softmax_tangent(direction, y, *lines_and_scale) if log else softmax_backward(direction, y, *options)


def _softmax_backward_adjoint(ctx: Any, direction: Tensor) -> tuple[Tensor | None, ...]:
    grad, *rest = saved_arguments(ctx)
    return (
        _softmax_tangent(direction, *rest) if ctx.needs_input_grad[0] else None,
        softmax_curvature(direction, grad, *rest, True) if ctx.needs_input_grad[1] else None,
    )


def _softmax_backward_tangent(arguments: Sequence[Any], _: Tensor, of_grad: Tensor | None, of_y: Tensor | None) -> Any:
    return add(
        None if of_grad is None else softmax_backward(of_grad, *arguments[1:]),
        None if of_y is None else softmax_curvature(of_y, *arguments, False),
    )


def _save_softmax(ctx: Any, arguments: Sequence[Any], y: Tensor) -> None:
    ctx.save_for_backward(y)
    ctx.options = arguments[2:-1]


log_softmax_tangent = Primitive(
    "log_softmax_tangent",
    f"Tensor direction, {_OF_RESULT}",
    check=operands.softmax_backward,
    fake=lambda _, y, *__: like(y),
)
softmax_curvature = Primitive(
    "softmax_curvature",
    f"Tensor direction, Tensor grad, {_OF_RESULT}, bool log, bool is_adjoint",
    check=operands.along_direction(operands.softmax_backward, data=1),
    fake=lambda _, grad, y, *__: like(y),
)
softmax_backward: Primitive = Primitive(
    "softmax_backward",
    f"Tensor grad, {_OF_RESULT}, bool log",
    check=operands.softmax_backward,
    fake=like,
    backward=_softmax_backward_adjoint,
    differentiable=2,
    tangent=_softmax_backward_tangent,
)
softmax = Primitive(
    "softmax",
    f"{_OF_INPUT}, float scale, bool log, str? format=None",
    check=operands.softmax,
    formula=formulas.softmax,
    fake=lambda x, *rest: x.new_empty(x.shape, dtype=rest[-1] and getattr(torch, rest[-1])),
    save=_save_softmax,
    backward=lambda ctx, grad: (softmax_backward(grad, *saved_arguments(ctx)),),
    tangent=lambda arguments, y, of_x: _softmax_tangent(of_x, y, *arguments[2:-1]),
)


def _logsumexp_backward_adjoint(ctx: Any, direction: Tensor) -> tuple[Tensor | None, ...]:
    grad, *rest = saved_arguments(ctx)
    return (
        logsumexp_tangent(direction, *rest) if ctx.needs_input_grad[0] else None,
        logsumexp_curvature(direction, grad, *rest) if ctx.needs_input_grad[1] else None,
    )


def _logsumexp_backward_tangent(
    arguments: Sequence[Any], _: Tensor, of_grad: Tensor | None, of_x: Tensor | None
) -> Any:
    return add(
        None if of_grad is None else logsumexp_backward(of_grad, *arguments[1:]),
        None if of_x is None else logsumexp_curvature(of_x, *arguments),
    )


logsumexp_tangent = Primitive(
    "logsumexp_tangent",
    f"Tensor direction, {_OF_INPUT}",
    check=operands.along_direction(operands.softmax, data=0),
    fake=lambda _, x, mask, groups, axis: per_group(x, groups, axis),
)
logsumexp_curvature = Primitive(
    "logsumexp_curvature",
    f"Tensor direction, Tensor grad, {_OF_INPUT}",
    check=operands.along_direction(operands.logsumexp_backward, data=1),
    fake=lambda _, grad, x, *__: like(x),
)
logsumexp_backward: Primitive = Primitive(
    "logsumexp_backward",
    f"Tensor grad, {_OF_INPUT}",
    check=operands.logsumexp_backward,
    fake=lambda grad, x, *_: like(x),
    backward=_logsumexp_backward_adjoint,
    differentiable=2,
    tangent=_logsumexp_backward_tangent,
)
logsumexp = Primitive(
    "logsumexp",
    _OF_INPUT,
    check=operands.softmax,
    fake=lambda x, mask, groups, axis: per_group(x, groups, axis),
    backward=lambda ctx, grad: (logsumexp_backward(grad, *saved_arguments(ctx)),),
    tangent=lambda arguments, _, of_x: logsumexp_tangent(of_x, *arguments),
)


def _save_state(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*results[1:], *arguments[:2])
    ctx.options = arguments[2:]


def _gradient_from_state(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    """Autograd could not see through the state."""
    saved = saved_arguments(ctx)
    return (logsumexp_backward(grad, *saved[2:]) if torch.is_grad_enabled() else _from_state(grad, *saved),)


def _fake_state(x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int) -> tuple[Tensor, ...]:
    result = per_group(x, groups, axis)
    return result, *[torch.empty_like(result, dtype=accumulator(x.dtype)) for _ in range(2)]


_from_state = Primitive(
    "logsumexp_backward_from_state",
    f"Tensor grad, Tensor peak, Tensor rest, {_OF_INPUT}",
    check=operands.logsumexp_backward_from_state,
    fake=lambda grad, peak, rest, x, *_: like(x),
)
logsumexp_and_state = Primitive(
    "logsumexp_and_state",
    _OF_INPUT,
    outputs=3,
    check=operands.softmax,
    fake=_fake_state,
    save=_save_state,
    backward=_gradient_from_state,
    batched=None,
)

entropy_backward = Primitive(
    "entropy_backward",
    f"Tensor grad, {_OF_INPUT}, float scale",
    check=operands.logsumexp_backward,
    fake=lambda grad, x, *_: like(x),
)
entropy = Primitive(
    "entropy",
    f"{_OF_INPUT}, float scale",
    check=operands.softmax,
    fake=lambda x, mask, groups, axis, scale: per_group(x, groups, axis),
    backward=lambda ctx, grad: (entropy_backward(grad, *saved_arguments(ctx)),),
)

draw = Primitive(
    "draw",
    f"Tensor x, Tensor? mask, Tensor seeds, {_LINES}, float scale",
    check=operands.draw,
    fake=lambda x, mask, seeds, *_: seeds.new_empty(seeds.shape, dtype=torch.int64),
)
