"""Sums and means by PyTorch's own `scatter_add_`, where that is both faster than a kernel and as accurate.

It adds in the data's own dtype. So tiny data is widened first. Other float32 data must have no long group, and no value
so large that a sum could overflow. The functions return None for what they cannot do, bad input included.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..._backends import torch as tensors
from ..._backends.torch.routing import is_recorded

_MOST_ROWS = 128  # In a group. Their rounding errors then stay below 1e-5.
# Elements for which a kernel saves less than starting it costs, or than flattening an index of several axes does.
_TINY, _FEW_TO_FLATTEN = 2**13, 2**15
_WIDE, _FEW_IN_WIDE_ROWS = 16, 2**17  # Torch adds such rows with vectors, and a Python autograd node costs as much.


class Sum(NamedTuple):
    src: Tensor
    ids: Tensor  # 1-D, or with all the axes of `src`.
    dim: int
    out: Tensor | None
    size: int | None
    is_mean: bool
    rounding: str  # Of a mean of integers.


def try_sum(call: Sum, *, at_any_size: bool) -> Tensor | None:
    src, ids, dim, out, *_ = call
    if not src.is_cpu or is_recorded() or tensors.is_exported() or (out is not None and out.dtype is not src.dtype):
        return None
    elements = src.numel()
    is_exact = src.dtype is torch.int64 or (src.dtype is torch.int32 and not call.is_mean)
    if not elements or not (is_exact or src.is_floating_point()):
        return None
    if elements <= _TINY and (out is None or out.numel() <= _TINY):
        return _widened(call)
    if ids.ndim > 1:
        is_small = elements <= _FEW_TO_FLATTEN
    else:
        is_small = src.requires_grad and dim == 0 and _WIDE * src.shape[0] <= elements <= _FEW_IN_WIDE_ROWS
    return _surveyed(call) if at_any_size or is_small else None


def _widened(call: Sum) -> Tensor | None:
    src, ids, _, out, size, *_ = call
    wide = src.double() if src.is_floating_point() else src
    try:
        size = int(ids.max()) + 1 if size is None else size
        if size > _TINY:
            return None
        total = _add(call, wide, None if out is None else out.to(wide.dtype, copy=True), size)
    except RuntimeError:  # The kernels will say what is wrong with the index.
        return None
    return tensors.astype(total, src.dtype) if out is None else out.copy_(total)


def _surveyed(call: Sum) -> Tensor | None:
    src, ids, dim, out, size, *_ = call
    if src.itemsize == 2 or tensors.is_traced(src) or tensors.is_traced(ids):
        return None
    lowest, highest, most_rows = tensors.crowding(ids, dim if ids.ndim > 1 else 0)
    if lowest < 0 or highest >= (src.numel() if size is None else size):
        return None
    if src.dtype is torch.float32 and not (most_rows <= _MOST_ROWS and _is_moderate(src)):
        return None
    return _add(call, src, out, highest + 1 if size is None else size)


def _add(call: Sum, src: Tensor, out: Tensor | None, size: int) -> Tensor:
    ids, dim, lengths = tensors.astype(call.ids, torch.int64), call.dim, [*src.shape]
    lengths[dim] = size
    if src.requires_grad or not tensors.is_plain(src):  # Autograd keeps the index, which the caller may change.
        ids = ids.clone()
    if ids.ndim == 1 < src.ndim - dim:
        ids = ids.view(-1, *[1] * (src.ndim - 1 - dim))
    total = (src.new_zeros(*lengths) if out is None else out).scatter_add_(dim, ids.expand_as(src), src)
    if not call.is_mean:
        return total
    axis, lengths = dim - src.ndim, [*ids.shape]
    lengths[axis] = size
    counts = src.new_zeros(*lengths).scatter_add_(axis, ids, src.new_ones(ids.shape)).clamp_min_(1)
    return total.div_(counts, rounding_mode=None if src.is_floating_point() else call.rounding)


def _is_moderate(src: Tensor) -> bool:
    """Whether all squares are finite. No number of such values that a group may have can make any sum overflow."""
    flat = src.detach() if src.requires_grad else src
    flat = (flat if flat.is_contiguous() else flat.permute(flat.dim_order())).reshape(-1)
    return math.isfinite(flat.dot(flat).item())
