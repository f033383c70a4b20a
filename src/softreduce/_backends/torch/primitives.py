"""The primitives on tensors, with their result shapes and gradient rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._shapes import resized
from ..._types import Partition
from . import formulas, operands
from .operator import Primitive
from .tensors import needs_grad

_FEW_ROWS, _FEW_VALUES = 2**12, 2**17


def _like(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def _resized(x: Tensor, axis: int, length: int, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(resized(x.shape, axis, length), dtype=dtype)


def _per_group(x: Tensor, groups: Partition | None, axis: int, *_: object) -> Tensor:
    return _resized(x, axis, 1 if groups is None else groups.size)


def _per_row(table: Tensor, groups: Partition, axis: int) -> Tensor:
    return _resized(table, axis, groups.length)


def _save_softmax(ctx: Any, arguments: Sequence[Any], y: Tensor) -> None:
    ctx.save_for_backward(y)
    ctx.options = arguments[2:]


softmax_backward = Primitive(
    "softmax_backward",
    "Tensor grad, Tensor y, Groups groups, int axis, float scale, bool log",
    check=operands.softmax_backward,
    fake=_like,
)
softmax = Primitive(
    "softmax",
    "Tensor x, Tensor? mask, Groups groups, int axis, float scale, bool log",
    check=operands.softmax,
    formula=formulas.softmax,
    fake=_like,
    save=_save_softmax,
    backward=lambda ctx, grad: (softmax_backward(grad, *ctx.saved_tensors, *ctx.options),),
)


def _save_input_and_mask(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    ctx.save_for_backward(*arguments[:2])
    ctx.options = arguments[2:]


logsumexp_backward = Primitive(
    "logsumexp_backward",
    "Tensor grad, Tensor x, Tensor? mask, Groups groups, int axis",
    check=operands.logsumexp_backward,
    fake=lambda grad, x, *_: _like(x),
)
logsumexp = Primitive(
    "logsumexp",
    "Tensor x, Tensor? mask, Groups groups, int axis",
    check=operands.softmax,
    fake=lambda x, mask, groups, axis: _per_group(x, groups, axis),
    save=_save_input_and_mask,
    backward=lambda ctx, grad: (logsumexp_backward(grad, *ctx.saved_tensors, *ctx.options),),
)


entropy_backward = Primitive(
    "entropy_backward",
    "Tensor grad, Tensor x, Tensor? mask, Groups groups, int axis, float scale",
    check=operands.logsumexp_backward,
    fake=lambda grad, x, *_: _like(x),
)
entropy = Primitive(
    "entropy",
    "Tensor x, Tensor? mask, Groups groups, int axis, float scale",
    check=operands.softmax,
    fake=lambda x, mask, groups, axis, scale: _per_group(x, groups, axis),
    save=_save_input_and_mask,
    backward=lambda ctx, grad: (entropy_backward(grad, *ctx.saved_tensors, *ctx.options),),
)


def _save_gather(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    ctx.options = arguments[1:]


_gather = Primitive(
    "gather",
    "Tensor values, Groups groups, int axis",
    check=operands.gather,
    fake=_per_row,
    save=_save_gather,
    backward=lambda ctx, grad: (reduce(grad, *ctx.options, "sum", 0.0, 0.0),),
    folds_groups=False,
)


def gather(values: Tensor, groups: Partition, axis: int) -> Tensor:
    """PyTorch's own copy starts sooner than a kernel. Its gradient would be a less accurate sum."""
    if axis == 0 and not is_dynamo_compiling() and groups.index is not None and values.is_floating_point():
        is_small = groups.plan and groups.length <= _FEW_ROWS and values.numel() <= _FEW_VALUES
        if is_small and not needs_grad(values) and _gather.admits_directly((values, groups, axis)) is not None:
            return values.index_select(0, groups.plan.index())
    return _gather(values, groups, axis)


def _save_extreme(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(results[1])
    ctx.options = arguments[1:3]


extreme_backward = Primitive(
    "extreme_backward",
    "Tensor grad, Tensor positions, Groups groups, int axis",
    check=operands.extreme_backward,
    fake=lambda grad, positions, groups, axis: _per_row(grad, groups, axis),
)
extreme = Primitive(
    "extreme",
    "Tensor x, Groups groups, int axis, bool largest, Scalar fill",
    outputs=2,
    check=operands.extreme,
    fake=lambda x, groups, axis, *_: (_per_group(x, groups, axis), _resized(x, axis, groups.size, torch.int64)),
    save=_save_extreme,
    backward=lambda ctx, grad: (extreme_backward(grad, *ctx.saved_tensors, *ctx.options),),
)


def _save_reduce(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    x, ctx.groups, ctx.axis, ctx.how, _, ctx.ddof = arguments
    if ctx.how not in ("sum", "mean"):
        ctx.save_for_backward(x)


def _reduce_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    if ctx.how in ("sum", "mean"):
        return ((gather if ctx.how == "sum" else mean_backward)(grad, ctx.groups, ctx.axis),)
    (x,) = ctx.saved_tensors
    if ctx.how in ("min", "max"):
        positions = extreme(x.detach(), ctx.groups, ctx.axis, ctx.how == "max", 0.0)[1]
        return (extreme_backward(grad, positions, ctx.groups, ctx.axis),)
    return (reduce_backward(grad, x, ctx.groups, ctx.axis, ctx.how, ctx.ddof),)


mean_backward = Primitive(
    "mean_backward",
    "Tensor grad, Groups groups, int axis",
    check=operands.mean_backward,
    fake=_per_row,
    save=_save_gather,
    backward=lambda ctx, grad: (reduce(grad, *ctx.options, "mean", 0.0, 0.0),),
)
reduce_backward = Primitive(
    "reduce_backward",
    "Tensor grad, Tensor x, Groups groups, int axis, str how, float ddof",
    check=operands.reduce_backward,
    formula=formulas.reduce_backward,
    fake=lambda grad, x, *_: _like(x),
)
reduce: Primitive = Primitive(
    "reduce",
    "Tensor x, Groups groups, int axis, str how, Scalar fill, float ddof",
    check=operands.reduce,
    fake=_per_group,
    save=_save_reduce,
    backward=_reduce_gradient,
)
