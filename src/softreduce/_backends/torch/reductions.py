"""The primitives of grouped reductions and gather, with their rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._engine import Engine
from ..._types import Partition, Selection
from . import formulas, operands
from .operator import Primitive, saved_arguments
from .pairs import gradients_of_pair
from .rules import like, per_group, with_length

_FEW_ROWS, _FEW_VALUES = 2**12, 2**17
_WIDE, _FEW_IN_WIDE_ROWS = 32, 2**21  # Elements in a row, and in the result.


def _per_row(table: Tensor, groups: Partition, axis: int) -> Tensor:
    return with_length(table, axis, groups.length)


def _save_options(ctx: Any, arguments: Sequence[Any], _: Tensor) -> None:
    ctx.options = arguments[1:]


def _sum(x: Tensor, groups: Partition, axis: int) -> Tensor:
    return reduce(x, groups, axis, "sum", 0.0, 0.0)


def _gather(engine: Engine, values: Tensor, groups: Partition, axis: int) -> Tensor:
    """PyTorch's own copy starts sooner than a kernel."""
    if engine is _cpu and axis == 0 and groups.index is not None and values.is_floating_point():
        width = values.numel() // (groups.size or 1)
        is_small = groups.length <= _FEW_ROWS and values.numel() <= _FEW_VALUES
        if is_small or (width >= _WIDE and groups.length * width <= _FEW_IN_WIDE_ROWS and values.is_contiguous()):
            return values.index_select(0, _cpu.plan_of(groups).index())
    return _operations.gather(engine, values, groups, axis)


gather: Primitive = Primitive(
    "gather",
    "Tensor values, Groups groups, int axis",
    kernel=_gather,
    check=operands.gather,
    fake=_per_row,
    save=_save_options,
    backward=lambda ctx, grad: (_sum(grad, *ctx.options),),
    tangent=lambda arguments, _, of_values: gather(of_values, *arguments[1:]),
    folds_groups=False,
)


def _picked(x: Tensor, positions: Tensor, groups: Partition, axis: int) -> Tensor:
    """The adjoint of `extreme_backward`."""
    if groups.length == 0:
        return x.new_zeros(positions.shape)
    return x.gather(axis, positions.clamp(max=groups.length - 1)).masked_fill(positions == groups.length, 0)


def _save_positions(ctx: Any, positions: Tensor, options: Sequence[Any]) -> None:
    ctx.save_for_backward(positions)
    ctx.options = options


extreme_backward: Primitive = Primitive(
    "extreme_backward",
    "Tensor grad, Tensor positions, Groups groups, int axis",
    check=operands.extreme_backward,
    fake=lambda grad, positions, groups, axis: _per_row(grad, groups, axis),
    save=lambda ctx, arguments, _: _save_positions(ctx, arguments[1], arguments[2:]),
    backward=lambda ctx, direction: (_picked(direction, *saved_arguments(ctx)),),
    tangent=lambda arguments, _, of_grad: extreme_backward(of_grad, *arguments[1:]),
)
extreme = Primitive(
    "extreme",
    "Tensor x, Groups groups, int axis, bool largest, Scalar fill",
    outputs=2,
    check=operands.extreme,
    fake=lambda x, groups, axis, *_: (per_group(x, groups, axis), with_length(x, axis, groups.size, torch.int64)),
    save=lambda ctx, arguments, results: _save_positions(ctx, results[1], arguments[1:3]),
    backward=lambda ctx, grad: (extreme_backward(grad, *saved_arguments(ctx)),),
    tangent=lambda arguments, results, of_x: _picked(of_x, results[1], *arguments[1:3]),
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


def _reduce_tangent(arguments: Sequence[Any], result: Tensor, direction: Tensor) -> Tensor:
    x, groups, axis, how, _, ddof = arguments
    if how in ("sum", "mean"):
        return reduce(direction, groups, axis, how, 0.0, 0.0)
    if how in ("min", "max"):
        return _picked(direction, extreme(x.detach(), groups, axis, how == "max", 0.0)[1], groups, axis)
    return _sum(reduce_backward(torch.ones_like(result), x, groups, axis, how, ddof) * direction, groups, axis)


def _reduce_backward_adjoint(ctx: Any, direction: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient of a variance is linear in the data, and so is its own curvature."""
    grad, x, groups, axis, how, ddof = saved_arguments(ctx)
    if how == "prod":
        return reduce_backward.backward_by_formula(ctx, direction)
    tangent = _reduce_tangent((x, groups, axis, how, 0.0, ddof), grad, direction)
    if how == "var":
        return tangent, reduce_backward(grad, direction, groups, axis, how, ddof)
    deviation = reduce(x, groups, axis, how, 0.0, ddof)
    ratio = (grad / deviation.masked_fill(deviation == 0, 1)).masked_fill(deviation == 0, 0)
    of_variance = reduce_backward(ratio / 2, direction, groups, axis, "var", ddof)
    return tangent, of_variance - reduce_backward(ratio * tangent, x, groups, axis, how, ddof)


mean_backward: Primitive = Primitive(
    "mean_backward",
    "Tensor grad, Groups groups, int axis",
    check=operands.mean_backward,
    fake=_per_row,
    save=_save_options,
    backward=lambda ctx, direction: (reduce(direction, *ctx.options, "mean", 0.0, 0.0),),
    tangent=lambda arguments, _, of_grad: mean_backward(of_grad, *arguments[1:]),
)
reduce_backward: Primitive = Primitive(
    "reduce_backward",
    "Tensor grad, Tensor x, Groups groups, int axis, str how, float ddof",
    check=operands.reduce_backward,
    formula=formulas.reduce_backward,
    fake=lambda grad, x, *_: like(x),
    backward=_reduce_backward_adjoint,
    differentiable=2,
)
reduce: Primitive = Primitive(
    "reduce",
    "Tensor x, Groups groups, int axis, str how, Scalar fill, float ddof",
    check=operands.reduce,
    fake=per_group,
    save=_save_reduce,
    backward=_reduce_gradient,
    tangent=_reduce_tangent,
)


_SELECTED = "Tensor x, Tensor? weight, Tensor? mask, Groups groups, int axis, str how, bool skips_nan, float ddof"
GIVE_INTEGERS = ("count", "argmin", "argmax")


def _selected(engine: Engine, x: Tensor, weight: Tensor | None, mask: Tensor | None, *rest: Any) -> Tensor:
    groups, axis, how, skips_nan, ddof, fill = rest
    return _operations.reduce(engine, x, groups, axis, how, fill, ddof, Selection(weight, mask, skips_nan))


def _selected_gradients(engine: Engine, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> Any:
    mask, groups, axis, how, skips_nan, ddof, wanted = rest
    return _operations.reduce_gradients(
        engine, grad, x, groups, axis, how, ddof, Selection(weight, mask, skips_nan), wanted
    )


def _fake_selected(x: Tensor, *rest: Any) -> Tensor:
    groups, axis, how = rest[2:5]
    return with_length(x, axis, groups.size, torch.int64 if how in GIVE_INTEGERS else None)


reduce_selected = Primitive(
    "reduce_selected",
    f"{_SELECTED}, Scalar fill",
    check=operands.reduce_selected,
    kernel=_selected,
    fake=_fake_selected,
    backward=gradients_of_pair(
        "reduce_selected", _SELECTED, operands.reduce_selected_backward, -1, _selected_gradients
    ),
    differentiable=2,
)
