"""Sums and means by PyTorch's own `scatter_add_`, where that is both faster than a kernel and as accurate.

It adds in the data's own dtype, so in float32 no group may be long, and no value so large that a sum could overflow.
"""

import math

import torch
from torch import Tensor

from ..._backends import torch as tensors

_MOST_ROWS = 128  # In a group. Their rounding errors then stay below 1e-5.
# Elements for which a kernel saves less than flattening an index of several axes costs, or Python's autograd.
_FEW_TO_FLATTEN, _FEW_TO_RECORD = 2**15, 2**13
_DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32)


def is_tiny(src: Tensor, index: Tensor) -> bool:
    return src.numel() <= (_FEW_TO_FLATTEN if index.ndim > 1 else _FEW_TO_RECORD if src.requires_grad else 0)


def try_sum(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, is_mean: bool) -> Tensor | None:
    """Returns None for anything else, bad input included. `index` is 1-D, or has all the axes of `src`."""
    if src.dtype not in _DTYPES or (is_mean and not src.is_floating_point()) or not src.numel():
        return None
    if tensors.is_traced(src) or tensors.is_traced(index) or (out is not None and out.dtype is not src.dtype):
        return None
    lowest, highest, most_rows = tensors.crowding(index, dim if index.ndim > 1 else 0)
    if lowest < 0 or highest >= (src.numel() if size is None else size):
        return None
    if src.dtype is torch.float32 and not (most_rows <= _MOST_ROWS and _is_moderate(src)):
        return None
    lengths = [*src.shape]
    lengths[dim] = highest + 1 if size is None else size
    if src.requires_grad:  # Autograd keeps the index, which the caller may change.
        index = index.clone()
    if index.ndim == 1 < src.ndim:
        index = index.view(-1, *[1] * (src.ndim - 1 - dim))
    index = tensors.astype(index, torch.int64)
    total = (src.new_zeros(*lengths) if out is None else out).scatter_add_(dim, index.expand_as(src), src)
    if not is_mean:
        return total
    axis, lengths = dim - src.ndim, [*index.shape]
    lengths[axis] = total.shape[dim]
    return total.div_(src.new_zeros(*lengths).scatter_(axis, index, 1, reduce="add").clamp_min_(1))


def _is_moderate(src: Tensor) -> bool:
    """Whether all squares are finite. No number of such values that a group may have can make any sum overflow."""
    flat = src.detach() if src.requires_grad else src
    flat = (flat if flat.is_contiguous() else flat.permute(flat.dim_order())).reshape(-1)
    return math.isfinite(flat.dot(flat).item())
