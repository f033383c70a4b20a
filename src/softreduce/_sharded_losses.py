"""The losses on DTensors: checks the arguments as a whole, and finds this rank's parts of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate
from torch.distributed.tensor import Shard as Sharded

from ._arguments.losses import check_option_sizes, checked_projection, loss_companions, token_ids, wider_factor
from ._backends import torch as tensors
from ._backends.torch.replicas import check_same_on_all_ranks
from ._backends.torch.sharding import Layout
from ._types import ArrayLike, Head, Linear, LossOptions

_COMPANIONS = ("target", "weight", "sample_weight")


@torch.compiler.disable
def sharded_cross_entropy(
    logits: DTensor,
    companions: tuple[ArrayLike, ...],
    axis: int,
    reduction: str,
    options: LossOptions,
    return_grad: bool,
) -> Any:
    if return_grad:
        loss, gradients = _with_gradients(
            lambda x: sharded_cross_entropy(x, companions, axis, reduction, options, return_grad=False), logits
        )
        return loss, gradients[0]
    layout = Layout(logits.device_mesh, _sharded_axes(logits, logits.device_mesh, "logits"), logits.shape, axis)
    local = tensors.as_float(tensors.as_data(logits.to_local(), "logits"))
    check_same_on_all_ranks(logits.device_mesh, local, dict(zip(_COMPANIONS, companions, strict=True)))
    parts = _local_companions(layout, local, options, *companions)
    return layout.cross_entropy(local, parts, reduction, options)


@torch.compiler.disable
def sharded_linear_cross_entropy(
    given: Head, reduction: str, options: LossOptions, return_grad: bool
) -> tuple[Tensor, list[Tensor | None]]:
    """Returns the loss, and with `return_grad`, the gradients of the hidden states, the weight and the bias."""
    if not return_grad:
        return _linear_loss(given, reduction, options), []
    return _with_gradients(lambda *inputs: _linear_loss(Head._make(inputs + given[3:]), reduction, options), *given[:3])


def _local_head(given: Linear[Any], companions: Sequence[ArrayLike]) -> tuple[Layout, Linear[Tensor]]:
    hidden, weight, bias = given
    mesh, class_axis = (weight if isinstance(weight, DTensor) else hidden).device_mesh, hidden.ndim - 1
    names = ("hidden", "linear_weight", "linear_bias", *_COMPANIONS)
    like = (weight if isinstance(weight, DTensor) else hidden).to_local()
    check_same_on_all_ranks(mesh, like, dict(zip(names, (*given, *companions), strict=False)))
    if class_axis < 1:
        raise ValueError(f"hidden has shape {tuple(hidden.shape)}, but a sharded loss needs (rows..., features).")
    ends = zip(_sharded_axes(weight, mesh, "linear_weight"), _sharded_axes(hidden, mesh, "hidden"), strict=True)
    axes = [
        class_axis if of_weight == 0 else None if of_hidden == class_axis else of_hidden
        for of_weight, of_hidden in ends
    ]
    layout = Layout(mesh, axes, (*hidden.shape[:-1], weight.shape[0]), class_axis)
    local = (layout.local(hidden, [*layout.row_axes, None]), layout.local(weight, [class_axis, None]))
    return layout, checked_projection(tensors, *local, layout.local(bias, [class_axis]))


def _linear_loss(given: Head, reduction: str, options: LossOptions) -> DTensor:
    layout, linear = _local_head(Linear(*given[:3]), given[3:])
    parts = _local_companions(layout, wider_factor(linear), options, *given[3:])
    return layout.linear_cross_entropy(Head(*linear, *parts), reduction, options)


@torch.compiler.disable
def sharded_statistics(given: Linear[Any], target: ArrayLike, options: LossOptions) -> list[DTensor]:
    layout, linear = _local_head(given, [target])
    ids = token_ids(
        tensors, target.full_tensor() if isinstance(target, DTensor) else target, linear.hidden, layout.shape[:-1]
    )
    return layout.linear_statistics(
        linear, _local_companions(layout, wider_factor(linear), options, ids, None, None)[0], options
    )


def _local_companions(
    layout: Layout, like: Tensor, options: LossOptions, *given: ArrayLike
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Checks the target and both weights against the whole logits, and returns this rank's parts."""
    check_option_sizes(options, like.dtype)
    for name, each in zip(_COMPANIONS, given, strict=True):
        if isinstance(each, Tensor) and tensors.needs_grad(each):
            raise ValueError(f"{name} requires a gradient, which a sharded loss does not give. Detach it.")
    # The checks read shapes and dtypes alone, so a DTensor's local values can stay where they are.
    stand_ins = [like.new_zeros((), dtype=x.dtype).expand(x.shape) if isinstance(x, DTensor) else x for x in given]
    checked: tuple[Any, ...] = loss_companions(tensors, like, layout.shape, layout.class_axis, *stand_ins)
    target, weight, sample_weight = (
        x.to(each.dtype) if isinstance(x, DTensor) else each for x, each in zip(given, checked, strict=True)
    )
    # Values are checked on the whole, so that every rank raises.
    soft = target.ndim == len(layout.shape)
    if soft and isinstance(target, DTensor) and tensors.kind(target) in "iu":
        strays: Any = ((target != 0) & (target != 1)).sum()
        if strays.full_tensor():
            raise ValueError("target holds integers in the shape of the logits, so they must all be 0 or 1.")
    if not soft:
        target = tensors.as_ids(given[0].full_tensor(), "target") if isinstance(target, DTensor) else target
        tensors.checked_ids(target, layout.shape[layout.class_axis], "target", options.ignore_index)
    target = layout.local(target, layout.all_axes if soft else layout.row_axes)
    return target, layout.local(weight, [None]), layout.local(sample_weight, layout.row_axes)


def _sharded_axes(x: object, mesh: DeviceMesh, name: str) -> list[int | None]:
    """Returns the axis of `x` that each dimension of the mesh divides."""
    if not isinstance(x, DTensor):
        return [None] * mesh.ndim
    if x.device_mesh != mesh or any(type(each) not in (Sharded, Replicate) for each in x.placements):
        raise ValueError(
            f"{name} has the placements {x.placements} on {x.device_mesh}, but it needs Shard or Replicate on {mesh}. "
            "Redistribute it."
        )
    return [each.dim if isinstance(each, Sharded) else None for each in x.placements]


def _with_gradients(compute: Callable[..., DTensor], *inputs: Tensor | None) -> tuple[Tensor, list[Tensor | None]]:
    leaves = [each if each is None else each.detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        loss = compute(*leaves)
        loss.backward(torch.ones_like(loss))
    return loss.detach(), [each if each is None else each.grad for each in leaves]
