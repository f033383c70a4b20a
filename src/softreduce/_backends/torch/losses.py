"""Cross-entropy on tensors: in one visit to each row where that pays, and otherwise in two."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._program import RECORD_FIELDS
from ..._shapes import row_shape
from ..._types import LossOptions, Partition
from . import formulas, operands
from .early import comes_early, handed_over
from .loss_derivatives import derivative
from .operator import Primitive, saved_arguments
from .private import is_transformed
from .routing import is_plain
from .rules import detached, like
from .tensors import accumulator, needs_grad

_PARAMETERS = (
    "Tensor logits, Tensor target, Tensor? weight, Tensor? sample_weight, "
    "Groups groups, int axis, str reduction, LossOptions options"
)


def _fake_loss(logits: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    groups, axis, reduction = arguments[3:6]
    rows = row_shape(logits.shape, axis, groups)
    dtype = accumulator(logits.dtype)
    loss = logits.new_empty(rows if reduction == "none" else (), dtype=dtype)
    return loss, logits.new_empty(RECORD_FIELDS * math.prod(rows) + 1, dtype=dtype)


def _save(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(results[1], *arguments[:4])
    ctx.options = arguments[4:]


def _hand_over(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    gradient, logits, *companions = ctx.saved_tensors
    scaled = handed_over(ctx, gradient, logits, grad)
    return (_gradient_without_state(grad, logits, *companions, *ctx.options) if scaled is None else scaled,)


def _gradient_without_state(grad: Tensor, logits: Tensor, target: Tensor, *rest: Any) -> Tensor:
    weight, sample_weight, _, *options = rest
    return derivative(logits, target, grad, None, weight, sample_weight, *options, "gradient")


def _second_visit(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    state, *arguments = saved_arguments(ctx)
    has_second_derivative = torch.is_grad_enabled() and ctx.options[0] is None
    return (_gradient_without_state(grad, *arguments) if has_second_derivative else _backward(grad, state, *arguments),)


_backward = Primitive(
    "cross_entropy_backward",
    "Tensor grad, Tensor state, " + _PARAMETERS,
    check=operands.cross_entropy_backward,
    formula=formulas.cross_entropy_backward,
    fake=lambda grad, state, logits, *_: like(logits),
    batched=None,
)
_in_two_visits = Primitive(
    "cross_entropy",
    _PARAMETERS,
    outputs=2,
    check=operands.cross_entropy,
    formula=formulas.cross_entropy,
    fake=_fake_loss,
    save=_save,
    backward=_second_visit,
    batched=None,
)
_with_gradient = Primitive(
    "cross_entropy_with_gradient",
    _PARAMETERS,
    outputs=2,
    check=operands.cross_entropy,
    kernel=functools.partial(_operations.cross_entropy, gradient_comes="now"),
    formula=formulas.cross_entropy_with_gradient,
    fake=lambda logits, *rest: (_fake_loss(logits, *rest)[0], like(logits)),
    save=_save,
    backward=_hand_over,
    batched=None,
)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    axis: int,
    *,
    weight: Tensor | None = None,
    sample_weight: Tensor | None,
    groups: Partition | None = None,
    reduction: str,
    options: LossOptions,
    return_grad: bool,
) -> tuple[Tensor, Tensor | None]:
    arguments = (logits, target, weight, sample_weight, groups, axis, reduction, options)
    if return_grad:
        return _with_gradient(*map(detached, arguments))
    last = _in_two_visits.admits_directly(arguments)
    if last is not None and last < 0:
        return _operations.cross_entropy(_cpu, *arguments, "never")
    if last == 0:
        chosen = _with_gradient if comes_early(logits, reduction) and groups is None else _in_two_visits
        return chosen.apply(*arguments, chosen.on_cpu)[0], None
    needs_no_state = is_transformed() or target.requires_grad or (is_plain(logits) and not needs_grad(logits))
    if groups is None and needs_no_state:
        return derivative(logits, target, None, None, weight, sample_weight, axis, reduction, options, "loss"), None
    return _in_two_visits(*arguments)[0], None
