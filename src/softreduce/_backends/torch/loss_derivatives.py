"""Cross-entropy and its derivatives as one primitive that keeps no state, for transforms and second derivatives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._shapes import row_shape
from ..._types import LossOptions
from . import formulas, operands
from .operator import Primitive, saved_arguments
from .rules import add, like
from .tensors import accumulator, widest_float


class Request(NamedTuple):
    """The primitive's arguments. The kinds are those of `_operations.cross_entropy_derivative`."""

    logits: Tensor
    target: Tensor
    grad: Tensor | None
    direction: Tensor | None
    weight: Tensor | None
    sample_weight: Tensor | None
    axis: int
    reduction: str
    options: LossOptions
    kind: str

    @property
    def is_reduced(self) -> bool:
        return self.kind in ("loss", "tangent")

    def ask(self, kind: str, *, grad: Tensor | None = None, direction: Tensor | None = None) -> Tensor:
        return derivative(self.logits, self.target, grad, direction, *self[4:-1], kind)


def _fake(*arguments: Any) -> Tensor:
    request = Request(*arguments)
    logits, rows = request.logits, row_shape(request.logits.shape, request.axis, None)
    if not request.is_reduced:
        return like(logits)
    return logits.new_empty(rows if request.reduction == "none" else (), dtype=accumulator(logits.dtype))


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    request, (of_logits, of_target, of_grad) = Request(*saved_arguments(ctx)), ctx.needs_input_grad[:3]
    if request.kind == "loss":
        wanted = (("gradient", of_logits), ("target gradient", of_target))
        return *[request.ask(kind, grad=upstream) if is_wanted else None for kind, is_wanted in wanted], None, None
    if request.kind != "gradient" or of_target or request.options.focal_gamma:
        return derivative.backward_by_formula(ctx, upstream)
    curvature = request.ask("curvature", grad=request.grad, direction=upstream) if of_logits else None
    return curvature, None, request.ask("tangent", direction=upstream) if of_grad else None, None


def _tangent(arguments: Sequence[Any], _: Tensor, *tangents: Tensor | None) -> Tensor | None:
    request, (of_logits, of_target, of_grad) = Request(*arguments), tangents[:3]
    if of_target is not None or request.kind not in ("loss", "gradient"):
        return None
    if request.kind == "loss":
        return request.ask("tangent", direction=of_logits)
    if request.options.focal_gamma:  # No kernel has its curvature.
        return None
    return add(
        None if of_grad is None else request.ask("gradient", grad=of_grad),
        None if of_logits is None else request.ask("curvature", grad=request.grad, direction=of_logits),
    )


def _batched(_: Primitive, arguments: list[Any], batched: set[int], size: int) -> Tensor | None:
    """Takes the loss of each row of the whole batch. Each item's denominator joins its rows' weights."""
    weight_place = Request._fields.index("weight")
    if weight_place in batched:
        return None
    for at in derivative.tensors:
        if at not in batched and at != weight_place and arguments[at] is not None:
            arguments[at] = arguments[at].expand(size, *arguments[at].shape)
    request = Request(*arguments)
    if request.reduction == "none":
        return derivative(*request._replace(axis=request.axis + 1))
    rows = row_shape(request.logits.shape, request.axis + 1, None)
    for_rows, flat = (size, *[1] * (len(rows) - 1)), (size, math.prod(rows[1:]))
    grad = None if request.grad is None else request.grad.view(for_rows).expand(rows)
    weights = request.sample_weight
    if request.reduction == "mean":
        shares = _shares(request, rows)
        denominator = shares.reshape(flat).sum(1, dtype=widest_float(shares)).view(for_rows)
        inverse = denominator.masked_fill(denominator == 0, torch.inf).reciprocal()
        weights = (inverse if weights is None else weights * inverse).to(accumulator(request.logits.dtype)).expand(rows)
    result = derivative(*request._replace(grad=grad, sample_weight=weights, axis=request.axis + 1, reduction="none"))
    return result.reshape(flat).sum(1) if request.is_reduced else result


def _shares(request: Request, rows: tuple[int, ...]) -> Tensor:
    """Returns what each row adds to the denominator. The kernel refuses an id that is out of range."""
    target, weight = request.target, request.weight
    if target.ndim == request.logits.ndim:
        shares = target.new_ones(rows)
    else:
        shares = target != request.options.ignore_index
        if weight is not None and weight.shape[0]:
            shares = weight[target.clamp(0, weight.shape[0] - 1)].where(shares, 0)
    return shares if request.sample_weight is None else shares * request.sample_weight


derivative: Primitive = Primitive(
    "cross_entropy_derivative",
    "Tensor logits, Tensor target, Tensor? grad, Tensor? direction, Tensor? weight, Tensor? sample_weight, "
    "int axis, str reduction, LossOptions options, str kind",
    check=operands.cross_entropy_derivative,
    formula=formulas.cross_entropy_derivative,
    fake=_fake,
    backward=_backward,
    differentiable=4,
    tangent=_tangent,
    batched=_batched,
)
