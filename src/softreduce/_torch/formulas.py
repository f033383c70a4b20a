"""The primitives in plain PyTorch: for `torch.func`, forward mode, higher derivatives and devices with no kernels.

They are also what tracing and export record. So they use only operators that both ONNX exporters know, and no result
depends on a Python branch on a size.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._shapes import resized
from .._types import LossOptions, Partition
from .indices import checked_ids, index_of
from .routing import is_exported
from .tensors import accumulator, widest_float


class Rows:
    """Reduces `x` along an axis, whole or in groups, to a table that keeps the axis; and spreads such tables back."""

    def __init__(self, x: Tensor, groups: Partition | None, axis: int) -> None:
        self.axis, self.length = axis, x.shape[axis]
        self.index = None if groups is None else index_of(groups)
        self.size = 1 if groups is None else groups.size
        self.shape = (*x.shape[:axis], self.size, *x.shape[axis + 1 :])
        self.along = [-1 if k == axis else 1 for k in range(x.ndim)]
        self.positions = torch.arange(self.length, device=x.device).view(self.length, *self.along[axis + 1 :])

    def sum(self, x: Tensor) -> Tensor:
        wide = x.to(widest_float(x)) if x.is_floating_point() else x
        if self.index is None:
            return wide.sum(self.axis, keepdim=True).to(x.dtype)
        return wide.new_zeros(self.shape).scatter_add(self.axis, self.index_like(x), wide).to(x.dtype)

    def top(self, x: Tensor, largest: bool = True) -> Tensor:
        """Returns the position of each first extreme or NaN, and the length of the axis for an empty group."""
        x = x.detach()
        nan = x != x
        first_nan = self._first(nan)
        x = x.masked_fill(nan, 0)
        x = x.to(accumulator(x.dtype)) if x.is_floating_point() else x
        first = self._first(x == self.spread(self.extreme(x, largest)))
        return first_nan.where(first_nan < self.length, first)

    def index_like(self, x: Tensor) -> Tensor:
        assert self.index is not None
        return self.index.view(self.length, *self.along[self.axis + 1 :]).expand_as(x)

    def pick(self, x: Tensor, positions: Tensor, fill: float) -> Tensor:
        """Returns `x` at `positions`, and `fill` for a position at the end of the axis."""
        return self._padded(x, fill).gather(self.axis, positions)

    def _padded(self, x: Tensor, fill: float) -> Tensor:
        """Returns `x` with one more row."""
        if not x.is_floating_point():  # `pad` would round a large integer.
            return torch.cat([x, x.new_full(resized(x.shape, self.axis, 1), fill)], self.axis)
        if abs(fill) > torch.finfo(x.dtype).max:
            fill *= math.inf
        return torch.nn.functional.pad(x, [0, 0] * (x.ndim - 1 - self.axis) + [0, 1], value=fill)

    def spread(self, table: Tensor) -> Tensor:
        if self.index is None:
            return table
        # The gradient is a sum, which needs the wide type. Torch cannot select from the larger unsigned types.
        wide = table.to(widest_float(table) if table.is_floating_point() else torch.int64)
        return wide.index_select(self.axis, self.index).to(table.dtype)

    def _first(self, chosen: Tensor) -> Tensor:
        return self.extreme((self.positions - self.length) * chosen, False, 0) + self.length

    def extreme(self, x: Tensor, largest: bool, empty: float | None = None) -> Tensor:
        if empty is None:
            lowest, highest = (-math.inf, math.inf) if x.is_floating_point() else (-(2**63), 2**63 - 1)
            empty = lowest if largest else highest
        if self.index is not None:
            start = x.new_full(self.shape, empty)
            return start.scatter_reduce(self.axis, self.index_like(x), x, "amax" if largest else "amin")
        if is_exported() or self.length == 0:
            x = self._padded(x, empty)
        return x.amax(self.axis, keepdim=True) if largest else x.amin(self.axis, keepdim=True)


def _state(rows: Rows, x: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each row's maximum, the scaled logits less that maximum, and the log of the sum of their exponentials.

    The maximum's own term, exactly 1, stays out of the sum, so values and gradients near 0 keep their digits.
    """
    x = x.to(accumulator(x.dtype))
    x = x.masked_fill(x == -math.inf if mask is None else (x == -math.inf) | ~mask, -math.inf)
    top = rows.top(x)
    peak = rows.pick(x, top, -math.inf)
    is_top = (rows.positions == rows.spread(top)) & x.isfinite()
    shift = peak.masked_fill(peak == -math.inf, 0)
    # Through the shift, the maximum's gradient is 1 less the others': exact if it dominates, and cancelling if not.
    dominates = rows.sum(((x - rows.spread(shift)).detach() * scale).exp()) < 2
    peak, shift = (each.where(dominates, each.detach()) for each in (peak, shift))
    gaps = ((x - rows.spread(shift)) * scale).masked_fill(is_top & rows.spread(dominates), 0)
    return peak, gaps, _log1p(rows.sum(gaps.exp() - is_top.to(x.dtype)))


def _log1p(x: Tensor) -> Tensor:
    if not is_exported():
        return x.log1p()
    # ONNX has only log(1 + x), which loses the digits of a small x. There the series takes over.
    small = x.clamp(max=0.02)
    s = small / (small + 2)
    square = s * s
    return torch.where(x < 0.02, s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))), (x + 1).log())


def softmax(x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int, scale: float, log: bool) -> Tensor:
    rows = Rows(x, groups, axis)
    if not log:
        return _probabilities(rows, x, mask, scale).to(x.dtype)
    _, gaps, log_mass = _state(rows, x, mask, scale)
    result = gaps - rows.spread(log_mass)
    # Filling last stops whatever gradient arrives at an absent entry, even NaN.
    return result.masked_fill(result == -math.inf, -math.inf).to(x.dtype)


def _probabilities(rows: Rows, x: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    x = x.to(accumulator(x.dtype))
    absent = x == -math.inf if mask is None else (x == -math.inf) | ~mask
    x = x.masked_fill(absent, -math.inf)
    if is_exported() and rows.index is None and scale == 1:  # Runtimes have one fast operator for it.
        result = x.masked_fill(absent.all(rows.axis, keepdim=True), 0).softmax(rows.axis)
        return result.masked_fill(absent, 0)
    peak = rows.extreme(x.detach(), True)
    powers = ((x - rows.spread(peak.masked_fill(peak == -math.inf, 0))) * scale).exp()
    mass = rows.sum(powers)
    result = powers / rows.spread(mass.masked_fill(mass == 0, 1))
    return result.masked_fill(result == 0, 0)


def softmax_backward(grad: Tensor, y: Tensor, groups: Partition | None, axis: int, scale: float, log: bool) -> Tensor:
    rows = Rows(y, groups, axis)
    wide = y.to(accumulator(y.dtype))
    grad = grad.to(wide.dtype).masked_fill(y == (-math.inf if log else 0), 0)
    if log:
        return ((grad - wide.exp() * rows.spread(rows.sum(grad))) * scale).to(y.dtype)
    return (wide * (grad - rows.spread(rows.sum(wide * grad))) * scale).to(y.dtype)


def logsumexp(x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int) -> Tensor:
    peak, _, log_mass = _state(Rows(x, groups, axis), x, mask, 1.0)
    return (peak + log_mass.masked_fill(peak == math.inf, 0)).to(x.dtype)


def logsumexp_backward(grad: Tensor, x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int) -> Tensor:
    shares = softmax(x.to(accumulator(x.dtype)), mask, groups, axis, 1.0, False)
    return (shares * Rows(x, groups, axis).spread(grad).where(shares != 0, 0)).to(x.dtype)


def gather(values: Tensor, groups: Partition, axis: int) -> Tensor:
    return Rows(values, groups, axis).spread(values)


def extreme(x: Tensor, groups: Partition, axis: int, largest: bool, fill: float) -> tuple[Tensor, Tensor]:
    rows = Rows(x, groups, axis)
    top = rows.top(x, largest)
    return rows.pick(x, top, fill), top


def extreme_backward(grad: Tensor, positions: Tensor, groups: Partition, axis: int) -> Tensor:
    shape = (*grad.shape[:axis], groups.length + 1, *grad.shape[axis + 1 :])
    return grad.new_zeros(shape).scatter_add(axis, positions, grad).narrow(axis, 0, groups.length).contiguous()


def reduce(x: Tensor, groups: Partition, axis: int, how: str, fill: float, ddof: float) -> Tensor:
    if how in ("min", "max"):
        return extreme(x, groups, axis, how == "max", fill)[0]
    rows = Rows(x, groups, axis)
    wide = x.to(widest_float(x)) if x.is_floating_point() else x
    if how == "sum":
        return rows.sum(wide).to(x.dtype)
    if how == "prod":
        return _product(rows, wide).to(x.dtype)
    counts = rows.sum(torch.ones_like(wide))
    if how == "mean":
        return (rows.sum(wide) / counts.clamp(min=1)).masked_fill(counts == 0, fill).to(x.dtype)
    # Measuring from a member makes the variance of a constant group exactly 0.
    wide = wide - rows.spread(rows.pick(wide.detach(), rows.top(wide), 0))
    squares = rows.sum((wide - rows.spread(rows.sum(wide) / counts.clamp(min=1))).square())
    result = squares / (counts - ddof).where(counts > ddof, 1)
    if how == "std":
        result = result.masked_fill(result == 0, 1).sqrt().masked_fill(result == 0, 0)
    return result.masked_fill(counts <= ddof, fill).to(x.dtype)


def _product(rows: Rows, x: Tensor) -> Tensor:
    """Multiplies neighbours in rounds. Unlike `scatter_reduce`, this has every derivative right at zeros."""
    assert rows.index is not None
    if is_exported():  # The number of rounds would depend on the length.
        return x.new_ones(rows.shape).scatter_reduce(rows.axis, rows.index_like(x), x, "prod")
    index, order = rows.index.sort(stable=True)
    x = x.index_select(rows.axis, order)
    bounds = torch.searchsorted(index, torch.arange(rows.size + 1, device=x.device))
    rank = torch.arange(rows.length, device=x.device) - bounds[index]
    count = bounds.diff()[index]
    trailing = rows.along[rows.axis + 1 :]
    if x.is_floating_point():
        x = _balanced(x, rows.axis, bounds, index, ((rank + 1) / count).view(rows.length, *trailing))
    step = 1
    while step < rows.length:
        paired = ((rank % (2 * step) == 0) & (rank + step < count)).view(rows.length, *trailing)
        x = x.where(paired, 1).mul(x.roll(-step, rows.axis).where(paired, 1)).where(paired, x)
        step *= 2
    firsts = bounds[:-1].where(bounds.diff() > 0, rows.length)
    return rows.pick(x, firsts.view(rows.size, *trailing).expand(rows.shape), 1)


def _balanced(x: Tensor, axis: int, bounds: Tensor, index: Tensor, progress: Tensor) -> Tensor:
    """Moves powers of two among the members of sorted groups, so that no partial product leaves the range early.

    `progress` is the part of its group that each row completes.
    """
    logs = x.detach().abs().log2().nan_to_num(0, 0, 0)
    running = torch.cat([logs.new_zeros(resized(x.shape, axis, 1)), logs.cumsum(axis)], axis)
    before, after = (running.index_select(axis, ends[index]) for ends in (bounds[:-1], bounds[1:]))
    excess = (running.narrow(axis, 1, x.shape[axis]) - before - (after - before) * progress).round()
    shift = excess.roll(1, axis) - excess  # A group's last excess is 0, so its shifts add up to 0.
    third = (shift / 3).trunc()
    return x * third.exp2() * third.exp2() * (shift - 2 * third).exp2()


def mean_backward(grad: Tensor, groups: Partition, axis: int) -> Tensor:
    index = index_of(groups)
    counts = index.new_zeros(groups.size).scatter_add(0, index, torch.ones_like(index)).clamp(min=1)
    shares = grad.to(accumulator(grad.dtype)) / counts.view(groups.size, *[1] * (grad.ndim - axis - 1))
    return gather(shares, groups, axis).to(grad.dtype)


def reduce_backward(grad: Tensor, x: Tensor, groups: Partition, axis: int, how: str, ddof: float) -> Tensor:
    return pull_back(lambda x: reduce(x, groups, axis, how, 0.0, ddof), x, grad)


def pull_back(function: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> Tensor:
    return torch.func.vjp(function, x)[1](grad)[0]


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Tensor, Tensor]:
    """Returns the loss, and of the kernels' state only its last entry: the mean's denominator."""
    rows = Rows(logits, groups, axis)
    z = logits.to(accumulator(logits.dtype))
    # Weights may be so small that their products with a loss, or their inverses, need the wide type.
    is_weighted = weight is not None or sample_weight is not None
    mass, share = _target_mass(rows, z.to(widest_float(z)) if is_weighted else z, target, weight, options)
    total_mass = rows.sum(mass)
    if groups is not None:
        share = (total_mass != 0).to(mass.dtype)
    factor = torch.ones_like(share) if sample_weight is None else sample_weight.reshape(rows.shape)
    counted = (rows.sum(mass.detach().abs()) != 0) | (share * options.z_loss != 0)
    # A row that adds nothing may hold anything. Finite logits stay, for the gradients of its target and weights.
    z = z.where(rows.spread(counted & (factor != 0)) | z.isfinite(), 0)
    scale = options.scale
    if options.softcap:
        capped = options.softcap * torch.tanh(z.where(z.isfinite(), 0) * (scale / options.softcap))
        z, scale = capped.where(z.isfinite(), z), 1.0
    peak, gaps, log_mass = _state(rows, z, None, scale)
    losses = total_mass * log_mass - rows.sum(mass * gaps.masked_fill((mass == 0) & (gaps == -math.inf), 0))
    if options.z_loss:
        losses = losses + options.z_loss * share * (peak * scale + log_mass).square()
    losses = losses * factor
    denominator = (share * factor).sum(dtype=widest_float(z))
    if reduction == "none":
        loss = losses if groups is not None else losses.squeeze(axis)
    else:
        loss = losses.sum(dtype=denominator.dtype)
    if reduction == "mean":
        loss = (loss / denominator.where(denominator != 0, 1)).where(denominator != 0, 0)
    return loss.to(z.dtype), denominator.to(z.dtype).unsqueeze(0)


def _target_mass(
    rows: Rows, z: Tensor, target: Tensor, weight: Tensor | None, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """Returns the weighted, smoothed target of each logit, and each row's share of the mean's denominator."""
    weights = z.new_ones(()) if weight is None else weight.to(z.dtype).view(rows.length, *rows.along[rows.axis + 1 :])
    uniform = options.smoothing / (z.new_zeros(()) + rows.length).clamp(min=1) if options.smoothing else 0
    if target.ndim == z.ndim:
        return (target.to(z.dtype) * (1 - options.smoothing) + uniform) * weights, z.new_ones(rows.shape)
    ids = checked_ids(target, rows.length, "target", options.ignore_index).unsqueeze(rows.axis)
    kept = (ids != options.ignore_index).to(z.dtype)
    chosen = (ids == rows.positions) * kept * weights
    return chosen * (1 - options.smoothing) + kept * weights * uniform, rows.sum(chosen)


def cross_entropy_backward(
    grad: Tensor,
    state: Tensor | None,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
) -> Tensor:
    def loss(logits: Tensor) -> Tensor:
        return cross_entropy(logits, target, weight, sample_weight, groups, axis, reduction, options)[0]

    return pull_back(loss, logits, grad)
