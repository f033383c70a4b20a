"""Checks and conversions of indices, as operators, so that they also run inside traces and transforms."""

import torch
from torch import Tensor

from .. import _cpu, _errors
from .._types import Partition
from .operator import LIBRARY
from .routing import is_plain, is_traced


def _checked_ids(ids: Tensor, size: int, name: str, ignore: int | None) -> Tensor:
    """Returns a contiguous int64 copy of `ids`, all in `[0, size)` or equal to `ignore`."""
    ids = ids.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    if ids.is_cpu:
        _errors.check_range(ids.numpy(), size, name, ignore)
        return ids
    valid = (ids >= 0) & (ids < size)
    if ignore is not None:
        valid |= ids == ignore
    torch._assert_async(valid.all(), f"{name} holds a value outside [0, {size})")
    return ids.where(valid, 0)


def _expand_ptr(ptr: Tensor, length: int) -> Tensor:
    """Returns the group of each of `length` rows."""
    if ptr.is_cpu:
        _errors.check_ptr(ptr.clone().numpy(), length)
    else:
        valid = (ptr[0] == 0) & (ptr[-1] == length) & (ptr.diff() >= 0).all()
        torch._assert_async(valid, f"ptr must rise from 0 to {length}")
    return torch.searchsorted(ptr[1:-1].contiguous(), torch.arange(length, device=ptr.device), right=True)


LIBRARY.define("checked_ids(Tensor ids, SymInt size, str name, SymInt? ignore) -> Tensor")
LIBRARY.impl("checked_ids", _checked_ids, "CompositeExplicitAutograd")
checked_ids = torch.ops.softreduce.checked_ids.default
torch.library.register_fake(checked_ids, lambda ids, *_: ids.new_empty(ids.shape, dtype=torch.int64), lib=LIBRARY)
torch.library.register_vmap(checked_ids, lambda _, axes, *arguments: (checked_ids(*arguments), axes[0]), lib=LIBRARY)

LIBRARY.define("expand_ptr(Tensor ptr, SymInt length) -> Tensor")
LIBRARY.impl("expand_ptr", _expand_ptr, "CompositeExplicitAutograd")
expand_ptr = torch.ops.softreduce.expand_ptr.default
torch.library.register_fake(expand_ptr, lambda ptr, length: ptr.new_empty(length, dtype=torch.int64), lib=LIBRARY)


def partition(index: Tensor, size: int | None, name: str, copies: bool = False) -> Partition:
    if not is_traced(index):
        return _cpu.partition(index, size, name, copies)
    if size is None:
        if index.is_meta:
            raise ValueError(f"{name} is a meta tensor, so the number of groups cannot be read from it. Pass size=.")
        size = int(index.max().clamp(min=0)) + 1 if index.shape[0] else 0
        if is_plain(index):
            _errors.check_inferred_size(size, index.shape[0], name)
    return Partition(index.clone() if copies else index, None, size, index.shape[0], name)


def singletons(length: int, like: Tensor) -> Partition:
    """Returns a group for each row."""
    return Partition(None, torch.arange(length + 1, device=like.device), length, length)


def check(groups: Partition) -> None:
    """Checks the values now where that is free of a wait; elsewhere the first use does."""
    if not is_traced(groups.ptr if groups.index is None else groups.index):
        _cpu.plan_of(groups)


def index_of(groups: Partition) -> Tensor:
    """Returns the checked int64 group of each row."""
    if groups.index is not None:
        return checked_ids(groups.index, groups.size, groups.name, None)
    return expand_ptr(groups.ptr, groups.length if groups.length >= 0 else int(groups.ptr[-1]))


def counts_of(groups: Partition) -> Tensor:
    if groups.index is None:
        return groups.ptr.diff().long()
    if not is_traced(groups.index):
        return torch.tensor(_cpu.plan_of(groups).counts(), device="cpu")
    index = index_of(groups)
    return index.new_zeros(groups.size).scatter_add(0, index, torch.ones_like(index))


def ptr_of_sizes(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
