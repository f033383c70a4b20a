"""The parts of a loss on DTensors. Ranks exchange a few numbers for each row, and never logits."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd.function import once_differentiable
from torch.distributed import ProcessGroup
from torch.distributed.tensor import DeviceMesh, DTensor, Placement, Replicate
from torch.distributed.tensor import Shard as Sharded

from ... import _operations
from ..._shapes import ceil_div, row_shape
from ..._types import Head, LossOptions, Shard
from ..projection import Split, mean_factor
from . import linear, operands
from .gate import admit, require
from .operator import autograd_function


class Layout:
    """Logits of `shape` on a mesh, each of whose dimensions divides one of their `axes`, or None."""

    def __init__(self, mesh: DeviceMesh, axes: Sequence[int | None], shape: Sequence[int], class_axis: int) -> None:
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

    def _placements(self, kept: Sequence[int | None]) -> list[Placement]:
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
            length if axis is None else self.shape[axis] for axis, length in zip(kept, local.shape, strict=True)
        )
        strides = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(local.contiguous(), self.mesh, self._placements(kept), shape=shape, stride=strides)

    def _exchange(self, summary: Tensor) -> Tensor:
        summaries = summary.unsqueeze(0)
        for group in self.class_groups if summary.numel() else ():
            parts = [torch.empty_like(summaries) for _ in range(group.size())]
            distributed.all_gather(parts, summaries, group)
            summaries = torch.cat(parts)
        return summaries

    def cross_entropy(
        self, logits: Tensor, companions: Sequence[Tensor | None], reduction: str, options: LossOptions
    ) -> DTensor:
        """Returns the whole loss, from this rank's parts of the logits, the target and both weights."""
        loss, denominator = _RowLosses.apply(logits, self, reduction != "none", options, *companions)
        return self._conclude(loss, denominator, reduction)

    def linear_cross_entropy(self, head: Head[Tensor], reduction: str, options: LossOptions) -> DTensor:
        """Returns the whole loss, from this rank's parts of the tensors."""
        loss, denominator, *_ = _linear_loss(*linear.arguments_of(head, reduction != "none", options), self, _project)
        return self._conclude(loss, denominator, reduction)

    def _conclude(self, loss: Tensor, denominator: Tensor, reduction: str) -> DTensor:
        """Returns the loss of all rows, from this rank's losses or their sum."""
        if reduction == "none":
            return self.whole(loss, self.row_axes)
        loss, denominator = _Total.apply(torch.stack([loss, denominator]), self.row_groups)
        return self.whole(loss * mean_factor(denominator.detach()) if reduction == "mean" else loss, [])


def _summed(x: Tensor, groups: Iterable[ProcessGroup]) -> Tensor:
    for group in groups:
        distributed.all_reduce(x, group=group)
    return x


class _Total(torch.autograd.Function):
    """Sums over ranks. Each then holds the one result, and gets its whole gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: Iterable[ProcessGroup]) -> Tensor:
        return _summed(x.clone(), groups)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _RowLosses(torch.autograd.Function):
    """This rank's rows' losses, or their sum, and their denominator."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, layout: Layout, summed: bool, options: LossOptions, *companions: Any) -> Any:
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


def _admitted(
    shape: Sequence[int], axis: int, shard: Shard, logits: Tensor, target: Tensor, *weights: Any
) -> list[Any]:
    """Returns this rank's logits, target and weights, as an engine may see them."""
    logits, target = admit(logits, "logits"), admit(target, "target")
    weight, sample_weight = (x if x is None else admit(x, "a weight") for x in weights)
    require(logits, "logits", shape)
    require(weight, "weight", (shard.classes,))
    operands.cross_entropy(logits, target, weight=None, sample_weight=sample_weight, groups=None, axis=axis)
    return [logits, target, weight, sample_weight]


def _admitted_head(layout: Layout, arguments: Sequence[Any]) -> list[Any]:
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


def _project_again(layout: Layout, grad: Tensor, *arguments: Any) -> Any:
    return linear.backward(
        linear.engine_for_parts(grad), admit(grad, "grad"), *_admitted_head(layout, arguments), split=layout.split
    )


def _save_linear(ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
    linear.save(ctx, arguments[:-1], results)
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


_linear_loss = autograd_function("sharded_linear_cross_entropy", _save_linear, _linear_gradient, constants=9)
