"""The primitives of binary cross-entropy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _operations
from ..._engine import Engine
from ..._types import BinaryOperands, LossOptions
from . import operands
from .formulas import FORMULAS
from .indices import checked_probabilities
from .operator import Primitive
from .rules import detached, like
from .tensors import accumulator, astype, widest_float
from .transforms import with_batch_axis

_OPERANDS = "Tensor logits, Tensor target, Tensor? pos_weight, Tensor? weight, Tensor? sample_weight"
_COUNT = len(BinaryOperands._fields)


def _forward(engine: Engine, *arguments: Any) -> tuple[Tensor, Tensor]:
    """Returns the loss, and what its gradient is multiplied by."""
    given, dtype = BinaryOperands(*arguments[:_COUNT]), accumulator(arguments[0].dtype)
    loss, inverse = _operations.binary_cross_entropy(engine, given, *arguments[_COUNT:])
    return astype(loss, dtype), loss.new_ones((), dtype=dtype) if inverse is None else astype(inverse, dtype)


def _formula(logits: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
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


def binary_cross_entropy(
    operands: BinaryOperands[Tensor], reduction: str, options: LossOptions, *, return_grad: bool
) -> tuple[Tensor, Tensor | None]:
    if not return_grad:
        return _loss(*operands, reduction, options)[0], None
    given = [detached(each) for each in operands]
    loss, inverse = _loss(*given, reduction, options)
    return loss, _backward(inverse.expand(operands.logits.shape), *given, options)
