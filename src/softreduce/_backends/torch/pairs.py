"""The primitives that reduce two tensors along lines, and give both a gradient: divergences and weighted logsumexp."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._engine import Engine
from . import operands
from .gate import admit, require
from .operator import Primitive, autograd_function, saved_arguments
from .private import is_vectorised_gradient
from .routing import is_traced
from .rules import like, per_group, with_length


def gradients_of_pair(
    name: str, parameters: str, check: Callable[..., None], options: int | None = None, compute: Any = None
) -> Any:
    """Returns the backward rule of the primitive `name`, whose first two arguments have one shape.

    Its gradients take its `parameters`, which are the first `options` of the primitive's, or all. One that is not
    wanted has no rows along the axis, and keeps the others for `vmap`.
    """
    compute = compute or getattr(_operations, f"{name}_backward")

    def completed(gradients: Any, arguments: Any) -> tuple[Tensor, ...]:
        x, axis = arguments[1], arguments[primitive.names.index("axis")]
        return tuple(with_length(x, axis, 0) if each is None else each for each in gradients)

    def kernel(engine: Engine, *arguments: Any) -> tuple[Tensor, ...]:
        return completed(compute(engine, *arguments), arguments)

    def fake(*arguments: Any) -> tuple[Tensor, ...]:
        return completed([like(arguments[1]) if is_wanted else None for is_wanted in arguments[-1]], arguments)

    def rule(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = list(ctx.needs_input_grad[:2])
        gradients = primitive(grad, *saved_arguments(ctx)[:options], wanted)
        return tuple(each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))

    primitive: Primitive = Primitive(
        f"{name}_backward",
        f"Tensor grad, {parameters}, bool[] wanted",
        outputs=2,
        check=check,
        kernel=kernel,
        fake=fake,
    )
    return rule


_OF_DIVERGENCE = "Tensor x, Tensor y, Tensor? mask, int axis, float scale, float share"
_without_state = gradients_of_pair("divergence", _OF_DIVERGENCE, operands.divergence_backward)
_divergence = Primitive(
    "divergence",
    _OF_DIVERGENCE,
    check=operands.divergence,
    kernel=lambda *arguments: _operations.divergence(*arguments)[0],
    fake=lambda x, y, mask, axis, *_: with_length(x, axis, 1),
    backward=_without_state,
    differentiable=2,
)


def _save_state(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*arguments[:3])
    ctx.options, ctx.state, ctx.shape = arguments[3:], results[1], arguments[0].shape


def _from_state(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled() or is_traced(grad) or is_vectorised_gradient(grad):  # Autograd cannot see through it.
        return _without_state(ctx, grad)
    arguments, grad = _divergence.admitted(saved_arguments(ctx)), admit(grad, "grad")
    require(arguments[0], "logits", ctx.shape, [grad.dtype])
    return _backward_on_cpu(grad, *arguments, ctx.needs_input_grad, state=ctx.state)


_with_state = autograd_function("divergence_with_state", _save_state, _from_state, constants=5)
_on_cpu = functools.partial(_operations.divergence, _cpu, with_state=True)
_backward_on_cpu: Callable[..., Any] = functools.partial(_operations.divergence_backward, _cpu)


def divergence(*arguments: Any) -> Tensor:
    last = _divergence.admits_directly(arguments)
    return _divergence(*arguments) if last is None or last < 0 else _with_state(*arguments, _on_cpu)[0]


_OF_LOGSUMEXP = "Tensor x, Tensor weight, Tensor? mask, Groups groups, int axis, bool skips_nan"
weighted_logsumexp = Primitive(
    "weighted_logsumexp",
    f"{_OF_LOGSUMEXP}, bool is_signed",
    outputs=2,
    check=operands.weighted_logsumexp,
    fake=lambda x, weight, mask, groups, axis, *_: (per_group(x, groups, axis), per_group(x, groups, axis)),
    backward=gradients_of_pair("weighted_logsumexp", _OF_LOGSUMEXP, operands.weighted_logsumexp_backward, options=-1),
    differentiable=2,
)
