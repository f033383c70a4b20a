"""The loss of a linear head on tensors.

A summed loss gets its gradients in the forward pass, so that the logits are computed once and the backward pass only
scales them. With a loss for each row, the backward pass computes the logits again.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._engine import Engine
from ..._types import Head, LossOptions
from ..projection import Split, project
from ..protocol import Matrices
from . import formulas, matrices, operands
from .operator import Primitive
from .private import has_bfloat16_products, is_dense_memory
from .routing import engine_name, engine_of, is_plain
from .rules import detached
from .tensors import accumulator, needs_grad, widest_float

_MATRICES: Matrices[Tensor, torch.dtype] = matrices
_PARAMETERS = (
    "Tensor hidden, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight, Tensor? sample_weight, "
    "bool summed, LossOptions options, ScalarType dtype, bool[] wanted"
)


class _Call(NamedTuple):
    """The arguments of the operator, by name."""

    head: Head[Tensor]
    summed: bool
    options: LossOptions
    dtype: torch.dtype  # Of the products.
    wanted: Sequence[bool]  # Whether to compute the gradients of the hidden states, the weight and the bias.


def _named(arguments: Sequence[Any]) -> _Call:
    return _Call(Head(*arguments[:6]), *arguments[6:])


def _is_autocast(device: str) -> bool:
    return device != "meta" and torch.is_autocast_enabled(device)


def product_dtype(head: Head[Tensor]) -> torch.dtype:
    dtype, device = torch.promote_types(head.hidden.dtype, head.weight.dtype), head.hidden.device.type
    if dtype is not torch.float64 and _is_autocast(device):
        return torch.get_autocast_dtype(device)
    return dtype


def engine_for_parts(x: Tensor) -> Engine:
    """Returns the engine for a loss that is computed in parts, and so cannot be left to autograd."""
    return engine_of(x) if engine_name(x) else formulas.IN_PLACE_OF_KERNELS


def _run(
    engine: Engine, call: _Call, upstream: Tensor | None, split: Split | None
) -> tuple[Tensor, Tensor, list[Tensor]]:
    head, _, options, dtype, wanted = call
    # A CPU without instructions for a half-precision product emulates it, several times slower than float32.
    if head.hidden.is_cpu and not (dtype is torch.bfloat16 and has_bfloat16_products()):
        dtype = accumulator(dtype)
    with torch.no_grad(), torch.autocast(head.hidden.device.type, enabled=False):
        losses, denominator, gradients = project(_MATRICES, engine, head, options, dtype, wanted, upstream, split)
    return losses, denominator, [losses.new_empty(0) if each is None else each for each in gradients]


def forward(engine: Engine, *arguments: Any, split: Split | None = None) -> tuple[Tensor, ...]:
    call = _named(arguments)
    losses, denominator, gradients = _run(engine, call, upstream=None, split=split)
    return losses.sum(dtype=widest_float(losses)).to(losses.dtype) if call.summed else losses, denominator, *gradients


def backward(engine: Engine, grad: Tensor, *arguments: Any, split: Split | None = None) -> tuple[Tensor, ...]:
    call = _named(arguments)
    return tuple(_run(engine, call, grad.expand(call.head.hidden.shape[:-1]), split)[2])


def _formula(*arguments: Any) -> tuple[Tensor, Tensor]:
    (hidden, weight, bias, target, class_weight, sample_weight), summed, options, dtype, _ = _named(arguments)
    if target.ndim != hidden.ndim:
        hidden = hidden.masked_fill((target == options.ignore_index).unsqueeze(-1), 0)
    if sample_weight is not None:
        hidden = hidden.masked_fill((sample_weight == 0).unsqueeze(-1) & ~hidden.isfinite(), 0)
    real = accumulator(dtype)
    device = hidden.device.type
    with torch.autocast(device, enabled=False) if _is_autocast(device) else contextlib.nullcontext():
        logits = torch.nn.functional.linear(hidden.to(real), weight.to(real), None if bias is None else bias.to(real))
    reduction = "sum" if summed else "none"
    loss, state = formulas.cross_entropy(
        logits,
        target,
        class_weight,
        sample_weight,
        groups=None,
        axis=logits.ndim - 1,
        reduction=reduction,
        options=options,
    )
    return loss, state[-1]


def _backward_formula(grad: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
    return torch.func.vjp(lambda *inputs: _formula(*inputs, *rest)[0], hidden, weight, bias)[1](grad)


def _formula_with_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Gives no gradients, which autograd finds by itself here, but the operator's number of results."""
    loss, denominator = _formula(*arguments)
    return loss, denominator, *[loss.new_empty(0) for _ in range(3)]


def _fake_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    call = _named(arguments)
    hidden, weight, dtype, wanted = call.head.hidden, call.head.weight, call.dtype, call.wanted
    shapes = zip((hidden.shape, weight.shape, weight.shape[:1]), wanted, strict=True)
    return tuple(
        hidden.new_empty(shape if is_wanted else (0,), dtype=accumulator(dtype)) for shape, is_wanted in shapes
    )


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    call, gradients = _named(arguments), _fake_gradients(*arguments)
    loss = gradients[0].new_empty(() if call.summed else call.head.hidden.shape[:-1])
    return loss, loss.new_empty(()), *gradients


def save(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
    head, summed, options, dtype, wanted = _named(arguments)
    ctx.save_for_backward(*head)
    ctx.options = (summed, options, dtype)
    ctx.gradients = results[2:] if tuple(wanted) == ctx.needs_input_grad[:3] else None


def gradient(ctx: Any, grad: Tensor, recompute: Callable[..., Any]) -> tuple[Tensor | None, ...]:
    inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
    # They are handed over and not copied, so a second backward pass must compute its own.
    gradients, ctx.gradients = ctx.gradients, None
    if gradients is None or torch.is_grad_enabled():
        gradients = recompute(grad, *inputs, *ctx.options, list(wanted))
    else:
        in_place = is_plain(grad) and is_dense_memory(grad)
        if not (in_place and grad.is_cpu and grad.item() == 1):
            gradients = [each.mul_(grad) if in_place else each * grad for each in gradients]
    return tuple(
        each.to(x.dtype) if is_wanted else None for each, x, is_wanted in zip(gradients, inputs, wanted, strict=False)
    )


linear_backward = Primitive(
    "linear_cross_entropy_backward",
    "Tensor grad, " + _PARAMETERS,
    outputs=3,
    check=operands.linear_backward,
    kernel=backward,
    formula=_backward_formula,
    fake=lambda grad, *arguments: _fake_gradients(*arguments),
    batched=None,
)
linear = Primitive(
    "linear_cross_entropy",
    _PARAMETERS,
    outputs=5,
    check=operands.linear,
    kernel=forward,
    formula=_formula_with_gradients,
    fake=_fake,
    save=save,
    backward=lambda ctx, grad: gradient(ctx, grad, linear_backward),
    differentiable=3,
    batched=None,
)


def arguments_of(head: Head[Tensor], summed: bool, options: LossOptions) -> tuple[Any, ...]:
    wanted = [summed and each is not None and needs_grad(each) for each in head[:3]]
    return *head, summed, options, product_dtype(head), wanted


def linear_loss(head: Head[Tensor], summed: bool, options: LossOptions) -> tuple[Tensor, Tensor]:
    return linear(*arguments_of(head, summed, options))[:2]


def linear_loss_with_grad(
    head: Head[Tensor], summed: bool, options: LossOptions
) -> tuple[Tensor, Tensor, list[Tensor | None]]:
    head = Head(*map(detached, head))
    wanted = [each is not None for each in head[:3]]
    arguments = (*head, summed, options, product_dtype(head), wanted)
    loss, denominator, *gradients = linear(*arguments)
    if gradients[0].ndim == 1:  # The formula gives none.
        gradients = linear_backward(torch.ones_like(loss), *arguments)
    return loss, denominator, [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]
