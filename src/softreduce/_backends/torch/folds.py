"""Folds of tensors along an axis, whole or in groups, in operators that trace and export."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._shapes import resized
from ..._types import Partition
from .indices import index_of
from .private import is_eager
from .routing import is_exported
from .tensors import astype, widest_float


class Folds:
    """Reduces elements of `shape` to tables that keep the axis, and spreads such tables back."""

    def __init__(self, like: Tensor, shape: Sequence[int], axis: int, groups: Partition | None) -> None:
        self.like, self.shape, self.axis, self.length = like, tuple(shape), axis, shape[axis]
        self.index = None if groups is None else index_of(groups)
        self.size = 1 if groups is None else groups.size
        self.table_shape = resized(shape, axis, self.size)
        self.is_exported = is_exported()
        self._positions: Tensor | None = None

    def expanded(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """An exported program must expand even what has the shape in its example."""
        return x if not self.is_exported and x.shape == shape else x.expand(shape)

    def as_table(self, x: Tensor) -> Tensor:
        """Gives a value for each line its axes. The older ONNX exporter can freeze the sizes of a needless reshape."""
        is_table = x.ndim == len(self.shape) and (self.is_exported or x.shape == self.table_shape)
        return x if is_table else x.reshape(self.table_shape)

    def along_axis(self, vector: Tensor) -> Tensor:
        later_axes = len(self.shape) - 1 - self.axis
        return vector.reshape(vector.shape[0], *[1] * later_axes) if later_axes else vector

    def positions(self) -> Tensor:
        if self._positions is None:
            self._positions = self.along_axis(torch.arange(self.length, device=self.like.device))
        return self._positions

    def _index_of_elements(self) -> Tensor:
        assert self.index is not None
        return self.along_axis(self.index).expand(self.shape)

    def count(self) -> Tensor:
        ones = self.like.new_ones((self.length,), dtype=widest_float(self.like))
        if self.index is None:
            return ones.sum()
        return self.along_axis(ones.new_zeros((self.size,)).scatter_add(0, self.index, ones))

    def sum(self, x: Tensor) -> Tensor:
        wide = self.expanded(astype(x, widest_float(x)) if x.is_floating_point() else x, self.shape)
        if self.index is None:
            return astype(wide.sum(self.axis, keepdim=True), x.dtype)
        return wide.new_zeros(self.table_shape).scatter_add(self.axis, self._index_of_elements(), wide).to(x.dtype)

    def spread(self, table: Tensor) -> Tensor:
        if self.index is None:
            return table
        # The gradient is a sum, which needs the wide type. Torch cannot select from the larger unsigned types.
        wide = table.to(widest_float(table) if table.is_floating_point() else torch.int64)
        return wide.index_select(self.axis - len(self.shape), self.index).to(table.dtype)

    def extreme(self, x: Tensor, *, largest: bool, empty: float | None = None) -> Tensor:
        if empty is None:
            empty = _least_extreme(x, largest)
        if self.index is not None:
            start = x.new_full(self.table_shape, empty)
            return start.scatter_reduce(self.axis, self._index_of_elements(), x, "amax" if largest else "amin")
        if self.is_exported or self.length == 0:
            x = self._padded(x, empty)
        return x.amax(self.axis, keepdim=True) if largest else x.amin(self.axis, keepdim=True)

    def first_extreme(
        self, x: Tensor, *, largest: bool, empty: float, only: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns each first extreme or NaN and its position: `empty` and the axis length for an empty group."""
        # Runtimes differ on ties and NaN.
        if self.index is None and only is None and not self.is_exported and self.length != 0:
            extreme, position = x.max(self.axis, keepdim=True) if largest else x.min(self.axis, keepdim=True)
            return extreme, position
        position = self._position_of_extreme(x.detach(), largest, only)
        return self.pick(x, position, empty), position

    def _position_of_extreme(self, x: Tensor, largest: bool, only: Tensor | None) -> Tensor:
        x = x if only is None else x.masked_fill(~only, _least_extreme(x, largest))
        is_nan = x != x
        first_nan = self._first(is_nan)
        x = x.masked_fill(is_nan, 0)
        is_extreme = x == self.spread(self.extreme(x, largest=largest))
        first = self._first(is_extreme if only is None else is_extreme & only)
        return first_nan.where(first_nan < self.length, first)

    def _first(self, chosen: Tensor) -> Tensor:
        return self.extreme((self.positions() - self.length) * chosen, largest=False, empty=0) + self.length

    def pick(self, x: Tensor, positions: Tensor, fill: float) -> Tensor:
        """Returns `x` at `positions`, and `fill` for a position at the end of the axis."""
        return self._padded(x, fill).gather(self.axis, positions)

    def place(self, table: Tensor, positions: Tensor) -> Tensor:
        """The adjoint of `pick`."""
        placed = table.new_zeros(resized(self.shape, self.axis, self.length + 1)).scatter_add(
            self.axis, positions, table
        )
        return placed.narrow(self.axis, 0, self.length)

    def _padded(self, x: Tensor, fill: float) -> Tensor:
        """Returns `x` with one more row."""
        if x.is_floating_point() and abs(fill) > torch.finfo(x.dtype).max:
            fill *= math.inf
        # `pad` would round a large integer, and PyTorch 2.5's refuses other axes that are empty.
        if not x.is_floating_point() or (is_eager() and not x.numel()):
            return torch.cat([x, x.new_full(resized(x.shape, self.axis, 1), fill)], self.axis)
        return torch.nn.functional.pad(x, [0, 0] * (x.ndim - 1 - self.axis) + [0, 1], value=fill)

    def product(self, x: Tensor) -> Tensor:
        """Multiplies neighbours in rounds. Unlike `scatter_reduce`, this has every derivative right at zeros."""
        assert self.index is not None
        if self.is_exported:  # The number of rounds would depend on the length.
            return x.new_ones(self.table_shape).scatter_reduce(self.axis, self._index_of_elements(), x, "prod")
        index, order = self.index.sort(stable=True)
        x = x.index_select(self.axis, order)
        bounds = torch.searchsorted(index, torch.arange(self.size + 1, device=x.device))
        rank, count = torch.arange(self.length, device=x.device) - bounds[index], bounds.diff()[index]
        if x.is_floating_point():
            x = _balanced(x, self.axis, bounds, index, self.along_axis((rank + 1) / count))
        step = 1
        while step < self.length:
            paired = self.along_axis((rank % (2 * step) == 0) & (rank + step < count))
            x = x.where(paired, 1).mul(x.roll(-step, self.axis).where(paired, 1)).where(paired, x)
            step *= 2
        firsts = bounds[:-1].where(bounds.diff() > 0, self.length)
        return self.pick(x, self.along_axis(firsts).expand(self.table_shape), 1)


def _least_extreme(x: Tensor, largest: bool) -> float:
    lowest, highest = (-math.inf, math.inf) if x.is_floating_point() else (-(2**63), 2**63 - 1)
    return lowest if largest else highest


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
