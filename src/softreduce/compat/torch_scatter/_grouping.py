"""Turns torch_scatter's broadcast indices and batched pointers into groups along one axis."""

import math

import torch
from torch import Tensor

from ..._backends import torch as tensors
from ..._types import Partition
from ._broadcasting import Index


class Grouping:
    """The groups of `src` along `dim`, or with `gathers`, the groups whose values `src` holds.

    An index that varies along other axes too is flattened with them, from `axis` to `last`, so that each of its
    lines gets groups of its own. A pointer that leaves rows out gets a spare group at each end to hold them.
    """

    size: int

    def __init__(self, src: Tensor, given: Index, dim: int, size: int | None, is_pointer: bool, gathers: bool) -> None:
        name = "indptr" if is_pointer else "index"
        self.dim = self.axis = self.last = dim
        self.before, self.after, self.spare = 1, 1, 0
        self.shape = src.shape
        index = given.ids if len(given.varying) == 1 else self._as_lines(*given)
        if is_pointer:
            self._from_pointer(index, size if gathers else self.shape[dim], copies=tensors.needs_grad(src))
            if gathers and self.size != self.shape[dim]:
                raise ValueError(
                    f"indptr has {self.size} groups, but src has shape {tuple(self.shape)}. Make them agree."
                )
            return
        size = self.shape[dim] if gathers else size
        if index.ndim == 1:
            self.groups = tensors.partition(index, size, name, tensors.needs_grad(src))
            self.size, self.length = self.groups.size, self.groups.length
        else:
            (self.groups, self.size), self.length = tensors.partition_of_lines(index, size, name), index.shape[1]

    def _as_lines(self, index: Tensor, varying: list[int]) -> Tensor:
        """Returns the index as `(before, entries, after)`."""
        self.axis, self.last, entries = varying[0], varying[-1], index.shape[self.dim]
        self.before = math.prod(self.shape[self.axis : self.dim])
        self.after = math.prod(self.shape[self.dim + 1 : self.last + 1])
        lengths = [entries if k == self.dim else self.shape[k] for k in range(self.axis, self.last + 1)]
        index = index.reshape(index.shape[self.axis : self.last + 1])
        return index.expand(lengths).reshape(self.before, entries, self.after)

    def _from_pointer(self, ptr: Tensor, length: int | None, *, copies: bool) -> None:
        if ptr.ndim == 1:
            ptr = ptr if ptr.shape[0] else ptr.new_zeros(1)
        self.size = ptr.shape[ptr.ndim > 1] - 1
        if ptr.ndim == 1 and not tensors.is_traced(ptr):
            bounds = ptr[:: self.size or 1].tolist()
            first, last = bounds[0], bounds[-1]
            if first == 0 <= last and length in (None, last):
                self.length = last
                self.groups = Partition(None, tensors.copy(ptr) if copies else ptr, self.size, last, "indptr")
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
        positions = self.table(flat)
        if self.last != self.dim:  # The size is a tensor, since ONNX cannot divide by a symbolic one.
            positions = positions // (flat.new_zeros(()) + self.after).clamp(min=1)
        if self.axis != self.dim:
            starts = torch.arange(self.before, device=flat.device) * self.length
            positions = positions - starts.view(*self.shape[self.axis : self.dim], *[1] * (len(self.shape) - self.dim))
            positions = positions.minimum(flat.new_zeros(()) + self.length)  # For an empty group.
        return positions

    def counts(self) -> Tensor:
        """Returns the sizes of the groups, shaped to broadcast against a table."""
        counts = tensors.counts_of(self.groups)
        return self.table(counts.view([1] * self.axis + [self.groups.size] + [1] * (len(self.shape) - 1 - self.last)))

    def _unfold(self, x: Tensor, entries: int) -> Tensor:
        if self.axis == self.last:
            return x
        lengths = [entries if k == self.dim else self.shape[k] for k in range(self.axis, self.last + 1)]
        return x.unflatten(self.axis, lengths)
