"""The backend's operations, with keywords. The primitives behind them take their arguments in the order of a schema."""

import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._types import Partition, Selection
from . import reductions, softmaxes
from .private import is_dense_memory
from .routing import CPU_ENGINE, PLAIN_TYPES, engine_name, is_traced
from .tensors import needs_grad

_WORTH_A_STATE = 2**16  # Elements.


def softmax(
    x: Tensor,
    axis: int,
    *,
    mask: Tensor | None = None,
    groups: Partition | None = None,
    scale: float = 1.0,
    log: bool = False,
    format: str | None = None,
) -> Tensor:
    return softmaxes.softmax(x, mask, groups, axis, scale, log, format)


def softmax_into(out: Tensor, x: Tensor, axis: int, *, mask: Tensor | None, scale: float, log: bool) -> None:
    are_plain = type(out) in PLAIN_TYPES and (mask is None or type(mask) is Tensor)
    if is_traced(x) or not (are_plain and is_dense_memory(out)) or engine_name(x) != CPU_ENGINE:
        out.copy_(softmax(x, axis, mask=mask, scale=scale, log=log))
        return
    x, mask, *_ = softmaxes.softmax.admitted((x, mask, None, axis, scale, log, None))
    if _cpu.can_write_into(out, x):
        torch.autograd.graph.increment_version(out)
        _operations.softmax(_cpu, x, mask, groups=None, axis=axis, scale=scale, log=log, out=out)
    else:
        out.copy_(_operations.softmax(_cpu, x, mask, groups=None, axis=axis, scale=scale, log=log))


def logsumexp(x: Tensor, axis: int, *, mask: Tensor | None = None, groups: Partition | None = None) -> Tensor:
    if needs_grad(x) and not is_traced(x) and x.numel() >= _WORTH_A_STATE and engine_name(x):
        return softmaxes.logsumexp_and_state(x, mask, groups, axis)[0]
    return softmaxes.logsumexp(x, mask, groups, axis)


def entropy(x: Tensor, axis: int, *, mask: Tensor | None, groups: Partition | None = None, scale: float) -> Tensor:
    return softmaxes.entropy(x, mask, groups, axis, scale)


def draw(x: Tensor, mask: Tensor | None, seeds: Tensor, groups: Partition, axis: int, scale: float) -> Tensor:
    return softmaxes.draw(x.detach(), mask, seeds, groups, axis, scale)


def reduce(
    x: Tensor,
    groups: Partition,
    axis: int,
    how: str,
    *,
    fill: float = 0,
    ddof: float = 0.0,
    selection: Selection[Tensor] | None = None,
) -> Tensor:
    if selection is None:
        return reductions.reduce(x, groups, axis, how, fill, ddof)
    x, (weight, mask, skips_nan) = x.detach() if how in reductions.GIVE_INTEGERS else x, selection
    return reductions.reduce_selected(x, weight, mask, groups, axis, how, skips_nan, ddof, fill)


def extreme(x: Tensor, groups: Partition, axis: int, *, largest: bool, fill: float = 0) -> tuple[Tensor, Tensor]:
    return reductions.extreme(x, groups, axis, largest, fill)
