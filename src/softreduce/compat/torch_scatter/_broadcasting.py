"""torch_scatter's index broadcasts against its data. These functions find the axes along which it really varies."""

from typing import Any, NamedTuple

from torch import Tensor

from ..._backends import torch as tensors


class Index(NamedTuple):
    """It is 1-D if it varies along `dim` alone, and else has a length of 1 wherever it does not vary."""

    ids: Tensor
    varying: list[int]


def without_broadcast(index: Tensor, shape: Any, dim: int, entries: Any, name: str) -> Index:
    """Returns the index with `entries` along `dim`."""
    ndim = index.ndim
    if ndim == 1 and index.shape[0] == entries:
        return Index(index, [dim])
    wanted = [*shape]
    wanted[dim], leading = entries, dim if ndim == 1 else 0
    lengths = [1] * leading + [*index.shape] + [1] * (len(wanted) - ndim - leading)
    if len(lengths) > len(wanted) or any(a != 1 and a != b for a, b in zip(lengths, wanted, strict=True)):
        raise ValueError(
            f"{name} has shape {tuple(index.shape)}, which does not fit src of shape {tuple(shape)} "
            f"along dim {dim}. Give it one entry per row, or a shape that broadcasts."
        )
    index = index if ndim == len(lengths) else index.reshape(lengths)
    if tensors.is_exported():  # Its next input may vary along any axis that this one has.
        varying = {dim, *range(leading, leading + ndim)}
    else:
        varying = {k for k, stride in enumerate(index.stride()) if k == dim or (lengths[k] != 1 and stride != 0)}
    for k, length in enumerate(lengths):
        if k not in varying and length != 1:
            index = index.narrow(k, 0, 1) if length else index.sum(k, keepdim=True)
    if len(varying) == 1:
        index = index.reshape(lengths[dim])
        return Index(index if not tensors.is_exported() and lengths[dim] == entries else index.expand(entries), [dim])
    return Index(index.expand([each if k in varying else 1 for k, each in enumerate(wanted)]), sorted(varying))


def order_that_joins(varying: list[int], src: Tensor) -> list[int] | None:
    """Returns an order of the axes in which those that the index varies along are neighbours, unless they are now."""
    between = [k for k in range(varying[0], varying[-1]) if k not in varying and src.shape[k] != 1]
    if not between:
        return None
    others = [k for k in range(src.ndim) if k not in between]
    return others + between if src.stride(between[-1]) < src.stride(varying[-1]) else between + others
