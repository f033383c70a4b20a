"""The primitives of binary cross-entropy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._engine import Engine
from ..._types import BinaryOperands, LossOptions
from . import operands
from .early import comes_early, handed_over
from .formulas import FORMULAS
from .indices import checked_probabilities
from .operator import Primitive, autograd_function
from .routing import CPU_ENGINE, engine_name, is_traced
from .rules import detached, like
from .tensors import accumulator, astype, widest_float
from .transforms import with_batch_axis

_OPERANDS = "Tensor logits, Tensor target, Tensor? pos_weight, Tensor? weight, Tensor? sample_weight"
_COUNT = len(BinaryOperands._fields)


def _forward(engine: Engine, *arguments: Any, with_gradient: bool = False) -> tuple[Tensor, ...]:
    """Returns the loss, what its gradient is multiplied by, and that gradient if it is asked for."""
    given, dtype = BinaryOperands(*arguments[:_COUNT]), accumulator(arguments[0].dtype)
    loss, factor, gradient = _operations.binary_cross_entropy(
        engine, given, *arguments[_COUNT:], with_gradient=with_gradient
    )
    results = astype(loss, dtype), loss.new_ones((), dtype=dtype) if factor is None else astype(factor, dtype)
    return results if gradient is None else (*results, gradient)


def _formula(logits: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    target = checked_probabilities(astype(target, accumulator(logits.dtype)), rest[-1].ignore_index)
    return _forward(FORMULAS, logits, target, *rest)


def _fake(logits: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    dtype = accumulator(logits.dtype)
    return logits.new_empty(logits.shape if rest[-2] == "none" else (), dtype=dtype), logits.new_empty((), dtype=dtype)


def _batched(primitive: Primitive, arguments: list[Any], batched: set[int], size: int) -> tuple[Tensor, Tensor]:
    *given, reduction, options = with_batch_axis(primitive, arguments, batched, size)
    losses, one = primitive(*given, "none", options)
    if reduction == "none":
        return losses, one.expand(size)
    totals = losses.flatten(1).sum(1)
    if reduction == "sum":
        return totals, one.expand(size)
    shares = astype(given[1], losses.dtype) != options.ignore_index
    shares = shares if given[-1] is None else shares * given[-1]
    denominator = shares.flatten(1).sum(1, dtype=widest_float(losses))
    inverse = denominator.masked_fill(denominator == 0, torch.inf).reciprocal().to(losses.dtype)
    return totals * inverse, inverse


def _save(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(results[1], *arguments[:_COUNT])
    ctx.options = arguments[_COUNT:]


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    (inverse, logits, *companions), (reduction, options) = ctx.saved_tensors, ctx.options
    grad = grad * inverse if reduction == "mean" else grad
    return (_backward(grad.expand(logits.shape), logits, *companions, options),)


_backward = Primitive(
    "binary_cross_entropy_backward",
    f"Tensor grad, {_OPERANDS}, LossOptions options",
    check=operands.along_direction(operands.binary_cross_entropy, data=0),
    kernel=lambda engine, grad, *rest: _operations.binary_cross_entropy_backward(
        engine, grad, BinaryOperands(*rest[:_COUNT]), rest[_COUNT]
    ),
    fake=lambda grad, logits, *_: like(logits),
    batched=lambda primitive, *rest: primitive(*with_batch_axis(primitive, *rest)),
)
_loss = Primitive(
    "binary_cross_entropy",
    f"{_OPERANDS}, str reduction, LossOptions options",
    outputs=2,
    check=operands.binary_cross_entropy,
    kernel=_forward,
    formula=_formula,
    fake=_fake,
    save=_save,
    backward=_gradient,
    batched=_batched,
)


def _save_early(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(results[2], *arguments[:_COUNT])
    ctx.options, ctx.factor = arguments[_COUNT:], results[1].item()


def _hand_over(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    (gradient, logits, *companions), (reduction, options) = ctx.saved_tensors, ctx.options
    if (scaled := handed_over(ctx, gradient, logits, grad, ctx.factor)) is not None:
        return (scaled,)
    grad = grad * (ctx.factor / max(logits.numel(), 1)) if reduction == "mean" else grad
    return (_backward(grad.expand(logits.shape), logits, *companions, options),)


_in_one_visit = autograd_function("binary_cross_entropy_with_gradient", _save_early, _hand_over, constants=_COUNT + 2)


def _with_gradient(*arguments: Any) -> tuple[Tensor, ...]:
    return _forward(_cpu, *_loss.admitted(arguments), with_gradient=True)


def binary_cross_entropy(
    operands: BinaryOperands[Tensor], reduction: str, options: LossOptions, *, return_grad: bool
) -> tuple[Tensor, Tensor | None]:
    logits, arguments = operands.logits, (*operands, reduction, options)
    if return_grad:
        given = [detached(each) for each in operands]
        loss, inverse = _loss(*given, reduction, options)
        return loss, _backward(inverse.expand(logits.shape), *given, options)
    is_direct = engine_name(logits) == CPU_ENGINE and not any(is_traced(x) for x in operands if x is not None)
    if is_direct and _loss.last_with_gradient(arguments) == 0 and comes_early(logits, reduction):
        return _in_one_visit(*arguments, _with_gradient)[0], None
    return _loss(*arguments)[0], None
