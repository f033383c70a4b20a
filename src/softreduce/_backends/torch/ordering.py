"""Ranks the elements of each group: by the CPU's kernel in eager mode, and otherwise by two stable sorts."""

import torch
from torch import Tensor

from ... import _cpu
from ..._types import Partition, Ranking, Window
from .folds import Folds
from .gate import admit
from .indices import check
from .routing import CPU_ENGINE, engine_name, is_exported, is_traced


def rank(
    x: Tensor, mask: Tensor | None, groups: Partition, axis: int, descends: bool, window: Window
) -> Ranking[Tensor]:
    x, given = x.detach(), [x, mask, groups.index, groups.ptr]
    if engine_name(x) == CPU_ENGINE and not any(is_traced(each) for each in given if each is not None):
        check(groups)
        return _cpu.rank(admit(x, "x"), None if mask is None else admit(mask, "where"), groups, axis, descends, window)
    folds, is_kept = Folds(x, x.shape, axis, groups), torch.ones_like(x, dtype=torch.bool) if mask is None else mask
    assert folds.index is not None
    is_nan = (x != x) & is_kept
    values = x.masked_fill(is_nan | ~is_kept, 0)
    if values.is_floating_point():
        values = 0 - values if descends else values + 0  # A radix sort would tell -0 from 0.
    elif descends:
        values = -1 - values
    classes = 3 * folds.along_axis(folds.index) + is_nan.long() + 2 * (~is_kept).long()
    by_value = _stable_order(values, axis)
    positions = by_value.gather(axis, _stable_order(classes.gather(axis, by_value), axis))
    return Ranking(positions, folds.sum(is_kept.long()), folds.sum(is_nan.long()))


def _stable_order(x: Tensor, axis: int) -> Tensor:
    """ONNX's sort is always stable, and its exporters refuse to be told so."""
    if is_exported() and torch.onnx.is_in_onnx_export():
        return x.sort(axis)[1]
    return x.sort(dim=axis, stable=True)[1]


def take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    return x.gather(axis, positions)


def arange(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, device=like.device)


def stack(parts: list[Tensor]) -> Tensor:
    return torch.stack(parts)
