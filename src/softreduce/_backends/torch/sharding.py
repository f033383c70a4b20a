"""The parts of a loss on DTensors. Ranks exchange a few numbers for each row, and never logits."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd.function import once_differentiable
from torch.distributed import ProcessGroup
from torch.distributed.tensor import DeviceMesh, DTensor, Placement, Replicate
from torch.distributed.tensor import Shard as Sharded

from ... import _operations
from ..._shapes import ceil_div, row_shape
from ..._types import Head, Linear, LossOptions, Shard, Split
from ..heads import mean_factor
from . import linear, operands
from .chunked import ChunkedOperation, engine_for_parts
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
        summed = reduction != "none"
        arguments = linear.LOSS.arguments(*head, summed, options, summed=summed)
        return self._conclude(*_LOSS(self, arguments), reduction)

    def linear_statistics(self, head: Linear[Tensor], target: Tensor, options: LossOptions) -> list[DTensor]:
        """Returns the log-probability, the entropy and the best class of all rows."""
        floats, best = _STATISTICS(self, linear.STATISTICS.arguments(*head, target, options, summed=False))
        return [self.whole(each, self.row_axes) for each in (floats[0], floats[1], best)]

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
        admitted, reduction = _admitted(logits.shape, axis, shard, *saved), "sum" if summed else "none"
        settings: dict[str, Any] = {"axis": axis, "reduction": reduction, "options": options, "split": layout.split}
        loss, state = _operations.loss_of_shards(engine_for_parts(logits), *admitted, **settings)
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
            engine_for_parts(grad), grad, admit(state, "state"), *saved, *ctx.options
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


class _OnShards:
    """An operation on a linear head whose classes, or rows, are divided among ranks. `check` takes its operands."""

    def __init__(self, operation: ChunkedOperation, check: Callable[..., object]) -> None:
        self._operation, self._check = operation, check
        constants = len(operation.forward.names) - len(Linear._fields) + 2  # With the layout and the kernel.
        gradients = once_differentiable(lambda ctx, grad: self._gradients(ctx, grad))
        self._apply = autograd_function(f"sharded_{operation.forward.name}", self._save, gradients, constants)

    def __call__(self, layout: Layout, arguments: Sequence[Any]) -> tuple[Tensor, Tensor]:
        return self._apply(*arguments, layout, self._forward)[:2]

    def _admitted(self, layout: Layout, arguments: Sequence[Any]) -> list[Any]:
        admitted = [admit(x, "an argument") if isinstance(x, Tensor) else x for x in arguments]
        self._check(layout, *admitted[:-2])
        return admitted

    def _forward(self, *arguments: Any) -> Any:
        engine, layout = engine_for_parts(arguments[0]), arguments[-1]
        return self._operation.run_forward(engine, *self._admitted(layout, arguments[:-1]), split=layout.split)

    def _save(self, ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
        self._operation.save(ctx, arguments[:-1], results)
        ctx.layout = arguments[-1]

    def _gradients(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layout = ctx.layout

        def recompute(grad: Tensor, *arguments: Any) -> Any:
            admitted = admit(grad, "grad"), *self._admitted(layout, arguments)
            return self._operation.run_backward(engine_for_parts(grad), *admitted, split=layout.split)

        # Hidden is shared by the ranks that divide the classes, and the head by those that divide the rows.
        sharers = (layout.class_groups, layout.row_groups, layout.row_groups)
        pairs = zip(self._operation.gradients(ctx, grad, recompute), sharers, strict=True)
        return tuple(each if each is None else _summed(each, groups) for each, groups in pairs)


def _check_loss(layout: Layout, *given: Any) -> None:
    head = Head(*given[:6])
    require(head.class_weight, "weight", (layout.split.shard.classes,))  # All classes, unlike the head.
    operands.linear_loss(*head._replace(class_weight=None), *given[6:])


_LOSS = _OnShards(linear.LOSS, _check_loss)
_STATISTICS = _OnShards(linear.STATISTICS, lambda _, *given: operands.linear_statistics(*given))
