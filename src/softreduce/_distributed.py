"""Cross-entropy on DTensors. Ranks exchange a few numbers for each row, and never logits."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd.function import once_differentiable
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor import Shard as Sharded

from . import _operations
from ._backends import torch as tensors
from ._backends.torch import linear, operands
from ._backends.torch.gate import admit, require
from ._backends.torch.operator import autograd_function
from ._linear import LinearGradients, checked_projection
from ._losses import check_option_sizes, loss_companions
from ._projection import Head, Split, mean_factor
from ._replicas import check_same_on_all_ranks
from ._shapes import ceil_div, row_shape
from ._types import LossOptions, Shard

_COMPANIONS = ("target", "weight", "sample_weight")


class _Layout:
    """Logits of `shape` on a mesh, each of whose dimensions divides one of their `axes`, or None."""

    def __init__(self, mesh: Any, axes: Sequence[int | None], shape: Sequence[int], class_axis: int) -> None:
        self.mesh, self.axes, self.shape, self.class_axis = mesh, axes, tuple(shape), class_axis
        self.all_axes = range(len(shape))
        self.row_axes = [axis for axis in self.all_axes if axis != class_axis]
        self.class_groups = [mesh.get_group(k) for k, axis in enumerate(axes) if axis == class_axis]
        self.row_groups = [mesh.get_group(k) for k, axis in enumerate(axes) if axis in self.row_axes]
        # DTensor cuts like `torch.chunk`, once for each dimension of the mesh.
        first, count = 0, shape[class_axis]
        widest = count
        for k, axis in enumerate(axes):
            if axis == class_axis:
                chunk, widest = ceil_div(count, mesh.size(k)), ceil_div(widest, mesh.size(k))
                skipped = min(chunk * mesh.get_local_rank(k), count)
                first, count = first + skipped, min(chunk, count - skipped)
        self.split = Split(Shard(first, shape[class_axis]), widest, self._exchange)

    def _placements(self, kept: Sequence[int | None]) -> list[Any]:
        return [Sharded(kept.index(axis)) if axis is not None and axis in kept else Replicate() for axis in self.axes]

    def local(self, x: Any, kept: Sequence[int | None]) -> Any:
        """Returns this rank's part of a DTensor or of a whole tensor, whose axes are the `kept` ones of the logits."""
        if x is None:
            return None
        if not isinstance(x, DTensor):
            x = DTensor.from_local(x, self.mesh, [Replicate()] * self.mesh.ndim)
        return x.redistribute(self.mesh, self._placements(kept)).to_local()

    def whole(self, local: Tensor, kept: Sequence[int | None]) -> DTensor:
        """The inverse of `local`. An axis of None is not among those of the logits."""
        shape = torch.Size(
            own if axis is None else self.shape[axis] for axis, own in zip(kept, local.shape, strict=True)
        )
        strides = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(local.contiguous(), self.mesh, self._placements(kept), shape=shape, stride=strides)

    def companions(self, like: Tensor, options: LossOptions, *given: Any) -> tuple[Tensor, ...]:
        """Checks the target and both weights against the whole logits, and returns this rank's parts."""
        check_option_sizes(options, like.dtype)
        for name, each in zip(_COMPANIONS, given, strict=True):
            if isinstance(each, Tensor) and tensors.needs_grad(each):
                raise ValueError(f"{name} requires a gradient, which a sharded loss does not give. Detach it.")
        # The checks read shapes and dtypes alone, so a DTensor's local values can stay where they are.
        stand_ins = [like.new_zeros((), dtype=x.dtype).expand(x.shape) if isinstance(x, DTensor) else x for x in given]
        checked = loss_companions(tensors, like, self.shape, self.class_axis, *stand_ins)
        target, weight, sample_weight = (
            x.to(each.dtype) if isinstance(x, DTensor) else each for x, each in zip(given, checked, strict=True)
        )
        # Values are checked on the whole, so that every rank raises.
        soft = target.ndim == len(self.shape)
        if soft and isinstance(target, DTensor) and tensors.kind(target) in "iu":
            strays: Any = ((target != 0) & (target != 1)).sum()
            if strays.full_tensor():
                raise ValueError("target holds integers in the shape of the logits, so they must all be 0 or 1.")
        if not soft:
            target = tensors.as_ids(given[0].full_tensor(), "target") if isinstance(target, DTensor) else target
            tensors.checked_ids(target, self.shape[self.class_axis], "target", options.ignore_index)
        target = self.local(target, self.all_axes if soft else self.row_axes)
        return target, self.local(weight, [None]), self.local(sample_weight, self.row_axes)

    def _exchange(self, summary: Tensor) -> Tensor:
        summaries = summary.unsqueeze(0)
        for group in self.class_groups if summary.numel() else ():
            parts = [torch.empty_like(summaries) for _ in range(group.size())]
            distributed.all_gather(parts, summaries, group)
            summaries = torch.cat(parts)
        return summaries

    def conclude(self, loss: Tensor, denominator: Tensor, reduction: str) -> DTensor:
        """Returns the loss of all rows, from this rank's losses or their sum."""
        if reduction == "none":
            return self.whole(loss, self.row_axes)
        loss, denominator = _Total.apply(torch.stack([loss, denominator]), self.row_groups)
        return self.whole(loss * mean_factor(denominator.detach()) if reduction == "mean" else loss, [])


def _summed(x: Tensor, groups: Iterable[Any]) -> Tensor:
    for group in groups:
        distributed.all_reduce(x, group=group)
    return x


class _Total(torch.autograd.Function):
    """Sums over ranks. Each then holds the one result, and gets its whole gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: Any) -> Tensor:
        return _summed(x.clone(), groups)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _RowLosses(torch.autograd.Function):
    """This rank's rows' losses, or their sum, and their denominator."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, layout: _Layout, summed: bool, options: LossOptions, *companions: Any) -> Any:
        axis, shard = layout.class_axis, layout.split.shard
        ctx.shape, saved = logits.shape, (logits, *companions)
        logits, target, weight, sample_weight = _admitted(logits.shape, axis, shard, *saved)
        engine, reduction = linear.engine_for_parts(logits), "sum" if summed else "none"
        summaries = layout.split.exchange(
            _operations.loss_summary(engine, logits, target, weight, axis, options, shard)
        )
        ids = None if target.ndim == logits.ndim else target
        loss, state = _operations.loss_from_summaries(
            engine, summaries, ids, weight, sample_weight, shard.classes, reduction, options
        )
        ctx.save_for_backward(state, *saved)
        ctx.options = (None, axis, reduction, options, shard)
        return loss if summed else loss.view([logits.shape[k] for k in layout.row_axes]), state[-1].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        (state, *saved), (_, axis, reduction, _, shard) = ctx.saved_tensors, ctx.options
        grad, saved = admit(grad, "grad"), _admitted(ctx.shape, axis, shard, *saved)
        require(grad, "grad", row_shape(ctx.shape, axis, None) if reduction == "none" else ())
        gradient = _operations.cross_entropy_backward(
            linear.engine_for_parts(grad), grad, admit(state, "state"), *saved, *ctx.options
        )
        return gradient, *[None] * 6


def _admitted(shape: Any, axis: int, shard: Shard, logits: Tensor, target: Tensor, *weights: Any) -> list[Any]:
    """Returns this rank's logits, target and weights, as an engine may see them."""
    logits, target = admit(logits, "logits"), admit(target, "target")
    weight, sample_weight = (x if x is None else admit(x, "a weight") for x in weights)
    require(logits, "logits", shape)
    require(weight, "weight", (shard.classes,))
    operands.cross_entropy(logits, target, None, sample_weight, None, axis)
    return [logits, target, weight, sample_weight]


def _sharded_axes(x: Any, mesh: Any, name: str) -> list[int | None]:
    """Returns the axis of `x` that each dimension of the mesh divides."""
    if not isinstance(x, DTensor):
        return [None] * mesh.ndim
    if x.device_mesh != mesh or any(type(each) not in (Sharded, Replicate) for each in x.placements):
        raise ValueError(
            f"{name} has the placements {x.placements} on {x.device_mesh}, but it needs Shard or Replicate on {mesh}. "
            "Redistribute it."
        )
    return [each.dim if isinstance(each, Sharded) else None for each in x.placements]


def _with_gradients(compute: Callable[..., DTensor], *inputs: Any) -> tuple[Tensor, list[Any]]:
    leaves = [each if each is None else each.detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        loss = compute(*leaves)
        loss.backward(torch.ones_like(loss))
    return loss.detach(), [each if each is None else each.grad for each in leaves]


@torch.compiler.disable
def sharded_cross_entropy(
    logits: DTensor, companions: tuple[Any, ...], axis: int, reduction: str, options: LossOptions, return_grad: bool
) -> Any:
    if return_grad:
        loss, gradients = _with_gradients(
            lambda x: sharded_cross_entropy(x, companions, axis, reduction, options, False), logits
        )
        return loss, gradients[0]
    layout = _Layout(logits.device_mesh, _sharded_axes(logits, logits.device_mesh, "logits"), logits.shape, axis)
    local = tensors.as_float(tensors.as_data(logits.to_local(), "logits"))
    check_same_on_all_ranks(logits.device_mesh, local, dict(zip(_COMPANIONS, companions, strict=True)))
    parts = layout.companions(local, options, *companions)
    loss, denominator = _RowLosses.apply(local, layout, reduction != "none", options, *parts)
    return layout.conclude(loss, denominator, reduction)


@torch.compiler.disable
def sharded_linear_cross_entropy(given: Head, reduction: str, options: LossOptions, return_grad: bool) -> Any:
    if return_grad:
        loss, gradients = _with_gradients(
            lambda *inputs: sharded_linear_cross_entropy(Head._make(inputs + given[3:]), reduction, options, False),
            *given[:3],
        )
        return loss, LinearGradients(*gradients)
    hidden, weight, bias = given[:3]
    mesh, class_axis = (weight if isinstance(weight, DTensor) else hidden).device_mesh, hidden.ndim - 1
    names = ("hidden", "linear_weight", "linear_bias", *_COMPANIONS)
    like = (weight if isinstance(weight, DTensor) else hidden).to_local()
    check_same_on_all_ranks(mesh, like, dict(zip(names, given, strict=True)))
    if class_axis < 1:
        raise ValueError(f"hidden has shape {tuple(hidden.shape)}, but a sharded loss needs (rows..., features).")
    ends = zip(_sharded_axes(weight, mesh, "linear_weight"), _sharded_axes(hidden, mesh, "hidden"), strict=True)
    axes = [
        class_axis if of_weight == 0 else None if of_hidden == class_axis else of_hidden
        for of_weight, of_hidden in ends
    ]
    layout = _Layout(mesh, axes, (*hidden.shape[:-1], weight.shape[0]), class_axis)
    local = (layout.local(hidden, [*layout.row_axes, None]), layout.local(weight, [class_axis, None]))
    inputs = checked_projection(tensors, *local, layout.local(bias, [class_axis]))
    parts = layout.companions(max(inputs[:2], key=lambda each: each.itemsize), options, *given[3:])
    arguments = linear.arguments_of(Head(*inputs, *parts), reduction != "none", options)
    loss, denominator, *_ = _linear_loss(*arguments, layout, _project)
    return layout.conclude(loss, denominator, reduction)


def _admitted_head(layout: _Layout, arguments: Sequence[Any]) -> list[Any]:
    """Returns the arguments of `linear.forward` as an engine may see them."""
    admitted = [admit(x, "an argument") if isinstance(x, Tensor) else x for x in arguments]
    head = Head(*admitted[:6])
    require(head.class_weight, "weight", (layout.split.shard.classes,))  # All classes, unlike the head.
    operands.linear(*head._replace(class_weight=None))
    return admitted


def _project(*arguments: Any) -> Any:
    layout = arguments[-1]
    return linear.forward(
        linear.engine_for_parts(arguments[0]), *_admitted_head(layout, arguments[:-1]), split=layout.split
    )


def _project_again(layout: _Layout, grad: Tensor, *arguments: Any) -> Any:
    return linear.backward(
        linear.engine_for_parts(grad), admit(grad, "grad"), *_admitted_head(layout, arguments), split=layout.split
    )


def _save_linear(ctx: Any, arguments: Any, results: Any) -> None:
    linear.save(ctx, arguments, results)
    ctx.layout = arguments[-1]


@once_differentiable
def _linear_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    layout = ctx.layout
    gradients = linear.gradient(ctx, grad, functools.partial(_project_again, layout))
    # Hidden is shared by the ranks that divide the classes, and the head by those that divide the rows.
    sharers = (layout.class_groups, layout.row_groups, layout.row_groups)
    return tuple(
        each if each is None else _summed(each, groups) for each, groups in zip(gradients, sharers, strict=True)
    )


_linear_loss = autograd_function("sharded_linear_cross_entropy", _save_linear, _linear_gradient, 9)
