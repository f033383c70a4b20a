"""Turns torch_scatter's broadcast indices and batched pointers into groups along one axis."""

import math
from typing import Any

import torch
from torch import Tensor

from ..._arguments import as_ids, count
from ..._backends import torch as tensors
from ..._groups import as_partition
from ..._types import Partition


class Grouping:
    """The groups of `src` along `dim`, or with `gathers`, the groups whose values `src` holds.

    An index that varies along other axes too is flattened with them, from `axis` to `last`, so that each of its
    lines gets groups of its own. A pointer that leaves rows out gets a spare group at each end to hold them.
    """

    def __init__(self, src: Tensor, index: Tensor, dim: int, size: int | None, is_pointer: bool, gathers: bool) -> None:
        name = "indptr" if is_pointer else "index"
        index = as_ids(tensors, tensors.as_companion(index, src, name), name)
        self.dim = self.axis = self.last = dim
        self.before, self.after, self.spare = 1, 1, 0
        self.shape = src.shape
        if gathers:  # `size` is then the number of rows, where the caller knows it.
            length, size = (size if is_pointer else index.shape[-1]), src.shape[dim]
        else:
            length = src.shape[dim]
        if index.ndim != 1 or not (is_pointer or index.shape[0] == length):
            index = self._line_up(index, index.shape[-1] if is_pointer else length, name)
        if is_pointer:
            self._from_pointer(index, length)
        elif self.axis == self.last:
            self.groups = as_partition(tensors, index, size, src, length=None, name=name)
            self.size, self.length = self.groups.size, self.groups.length
        else:
            self._from_lines(index, size, name)
        if gathers and self.size != size:
            raise ValueError(f"indptr has {self.size} groups, but src has shape {tuple(src.shape)}. Make them agree.")

    def _line_up(self, index: Tensor, entries: Any, name: str) -> Tensor:
        """Returns the index as `(before, entries, after)`, or as 1-D if it varies along `dim` alone."""
        wanted = [entries if k == self.dim else each for k, each in enumerate(self.shape)]
        leading, ndim = self.dim if index.ndim == 1 else 0, index.ndim
        lengths = [1] * leading + list(index.shape) + [1] * (len(wanted) - index.ndim - leading)
        if len(lengths) > len(wanted) or any(a != 1 and a != b for a, b in zip(lengths, wanted, strict=False)):
            raise ValueError(
                f"{name} has shape {tuple(index.shape)}, which does not fit src of shape {tuple(self.shape)} "
                f"along dim {self.dim}. Give it one entry per row, or a shape that broadcasts."
            )
        index = index.reshape(lengths)
        if tensors.is_exported():  # Its next input may vary along any axis that this one has.
            varying = sorted({self.dim, *range(leading, leading + ndim)})
        else:
            varying = [k for k, each in enumerate(lengths) if k == self.dim or (each != 1 and index.stride(k) != 0)]
        self.axis, self.last = varying[0], varying[-1]
        self.before = math.prod(self.shape[self.axis : self.dim])
        self.after = math.prod(self.shape[self.dim + 1 : self.last + 1])
        for k in range(len(lengths)):
            if not self.axis <= k <= self.last:
                index = index.narrow(k, 0, 1) if lengths[k] else index.sum(k, keepdim=True)
        index = index.reshape(lengths[self.axis : self.last + 1]).expand(wanted[self.axis : self.last + 1])
        return index if self.axis == self.last else index.reshape(self.before, entries, self.after)

    def _from_lines(self, index: Tensor, size: int | None, name: str) -> None:
        # Checked first, since a bad index would land in the next line's groups.
        checked = tensors.partition(index.reshape(-1), None if size is None else count(size, "dim_size"), name)
        tensors.check(checked)
        if tensors.is_traced(index):
            index = tensors.index_of(checked).view(index.shape)
        self.size, self.length = checked.size, index.shape[1]
        starts = torch.arange(self.before, device=index.device).view(self.before, 1, 1) * (self.size * self.after)
        flat = (starts + torch.arange(self.after, device=index.device)).add(index, alpha=self.after).reshape(-1)
        self.groups = Partition(flat, None, self.before * self.size * self.after, flat.shape[0], name)

    def _from_pointer(self, ptr: Tensor, length: int | None) -> None:
        if ptr.ndim == 1:
            ptr = ptr if ptr.shape[0] else ptr.new_zeros(1)
        self.size = ptr.shape[ptr.ndim > 1] - 1
        if ptr.ndim == 1 and not tensors.is_traced(ptr):
            first, last = (ptr[:: self.size or 1].tolist() * 2)[:2]
            if first == 0 <= last and length in (None, last):
                self.groups, self.length = Partition(None, tensors.copy(ptr), self.size, last, "indptr"), last
                tensors.check(self.groups)
                return
        lines = ptr.view(1, -1) if ptr.ndim == 1 else ptr.squeeze(2)
        self.length = length = tensors.read_count(tensors.highest(lines[:, -1], 0)) if length is None else length
        self.spare = 1
        ends = torch.cat([lines.long(), torch.zeros_like(lines[:, :1], dtype=torch.long) + length], 1)
        ends = ends + length * torch.arange(self.before, device=ptr.device).unsqueeze(1)
        flat = torch.nn.functional.pad(ends.reshape(-1), (1, 0))
        self.groups = Partition(None, flat, self.before * (self.size + 2), self.before * length, "indptr")

    def fold(self, x: Tensor) -> Tensor:
        return x if self.axis == self.last else x.flatten(self.axis, self.last)

    def fold_table(self, table: Tensor) -> Tensor:
        if self.spare:
            table = torch.nn.functional.pad(table, [0, 0] * (table.ndim - 1 - self.dim) + [1, 1])
        return self.fold(table)

    def rows(self, x: Tensor) -> Tensor:
        """Restores the axes of a result with one entry per row."""
        return self._unfold(x, self.length).contiguous()

    def table(self, x: Tensor) -> Tensor:
        """Restores the axes of a result with one entry per group."""
        x = self._unfold(x, self.size + 2 * self.spare)
        return (
            x.narrow(self.dim, 1, self.size).clone(memory_format=torch.contiguous_format)
            if self.spare
            else x.contiguous()
        )

    def positions(self, flat: Tensor) -> Tensor:
        """Counts a table of positions along `dim` alone."""
        if self.axis != self.last:
            # The sizes are tensors, since ONNX has no remainder by a symbolic size.
            after, length = (flat.new_zeros(()) + each for each in (self.after, self.length))
            flat = (flat // after.clamp(min=1) % length.clamp(min=1)).where(flat != self.groups.length, length)
        return self.table(flat)

    def counts(self) -> Tensor:
        """Returns the sizes of the groups, shaped to broadcast against a table."""
        counts = tensors.counts_of(self.groups)
        return self.table(counts.view([1] * self.axis + [self.groups.size] + [1] * (len(self.shape) - 1 - self.last)))

    def _unfold(self, x: Tensor, entries: int) -> Tensor:
        if self.axis == self.last:
            return x
        lengths = [entries if k == self.dim else self.shape[k] for k in range(self.axis, self.last + 1)]
        return x.unflatten(self.axis, lengths)
