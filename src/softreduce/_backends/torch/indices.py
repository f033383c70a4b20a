"""Checks and conversions of indices, as operators, so that they also run inside traces and transforms."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _cpu, _errors
from ..._types import Partition
from .gate import IDS, admit, check_memory, require
from .library import LIBRARY
from .private import assert_on_device, assume, is_transformed, jit_tracer
from .routing import GPU_ENGINE, engine_name, is_exported, is_plain, is_traced


def _checked_ids(ids: Tensor, size: int, name: str, ignore: int | None) -> Tensor:
    require(ids, name, None, IDS)
    ids = admit(ids, name).to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    if ids.is_cpu:
        _errors.check_range(ids.numpy(), size, name, ignore)
        return ids
    valid = _in_range(ids, size, ignore)
    assert_on_device(valid.all(), f"{name} holds a value outside [0, {size})")
    return ids.where(valid, 0)


def _in_range(ids: Tensor, size: int, ignore: int | None) -> Tensor:
    valid = (ids >= 0) & (ids < size)
    return valid if ignore is None else valid | (ids == ignore)


def _checked_counts(target: Tensor, is_one_hot: bool) -> Tensor:
    target = admit(target, "target").clone(memory_format=torch.contiguous_format)
    if target.is_cpu:
        _errors.check_counts(target.numpy(), is_one_hot)
    else:
        assert_on_device(_are_counts(target, is_one_hot).all(), "an integer target is negative, or not one-hot")
    return target


def _are_counts(target: Tensor, is_one_hot: bool) -> Tensor:
    wide = target.long()
    return _in_range(wide, 2, None) if is_one_hot else wide >= 0


def _is_binary_label(target: Tensor, ignore: int) -> Tensor:
    target = admit(target.detach(), "target")
    if target.is_cpu:
        _errors.check_probabilities(target.clone().numpy(), ignore)
    else:
        assert_on_device(_errors.are_probabilities(target, ignore).all(), "target holds a value outside [0, 1]")
    return (target != ignore).contiguous()


def _expand_ptr(ptr: Tensor, length: int) -> Tensor:
    ptr = admit(ptr, "ptr")
    if ptr.is_cpu:
        _errors.check_ptr(ptr.clone().numpy(), length)
    else:
        assert_on_device(_are_bounds(ptr, length).all(), f"ptr must rise from 0 to {length}")
    return torch.searchsorted(ptr[1:-1].contiguous(), torch.arange(length, device=ptr.device), right=True)


def _are_bounds(ptr: Tensor, length: int) -> Tensor:
    return torch.cat([ptr[:1] == 0, ptr[1:] >= ptr[:-1], ptr[-1:] == length])


def _sort_index(index: Tensor, size: int, name: str) -> tuple[Tensor, Tensor, Tensor]:
    require(index, name, (index.numel(),), IDS)
    return importlib.import_module(GPU_ENGINE).sort_index(admit(index, name), size, name)


def _fake_sort(index: Tensor, size: int, _: str) -> tuple[Tensor, Tensor, Tensor]:
    order, starts = (index.new_empty(shape, dtype=torch.int64) for shape in (index.shape, (size + 1,)))
    return index.new_empty(index.shape, dtype=torch.int32), order, starts


def _define(schema: str, function: Callable[..., Any], fake: Callable[..., Any], is_elementwise: bool) -> Any:
    name = LIBRARY.define(schema)
    LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.softreduce, name).default
    torch.library.register_fake(operator, fake, lib=LIBRARY)
    if is_elementwise:
        torch.library.register_vmap(operator, lambda _, axes, *rest: (operator(*rest), axes[0]), lib=LIBRARY)
    return operator


_CHECKED_IDS = _define(
    "checked_ids(Tensor ids, SymInt size, str name, SymInt? ignore) -> Tensor",
    _checked_ids,
    lambda ids, *_: ids.new_empty(ids.shape, dtype=torch.int64),
    is_elementwise=True,
)
_CHECKED_COUNTS = _define(
    "checked_counts(Tensor target, bool is_one_hot) -> Tensor",
    _checked_counts,
    lambda target, _: target.new_empty(target.shape),
    is_elementwise=True,
)
_IS_BINARY_LABEL = _define(
    "is_binary_label(Tensor target, SymInt ignore) -> Tensor",
    _is_binary_label,
    lambda target, _: target.new_empty(target.shape, dtype=torch.bool),
    is_elementwise=True,
)
_EXPAND_PTR = _define(
    "expand_ptr(Tensor ptr, SymInt length) -> Tensor",
    _expand_ptr,
    lambda ptr, length: ptr.new_empty(length, dtype=torch.int64),
    is_elementwise=False,
)
_SORT_INDEX = _define(
    "sort_index(Tensor index, SymInt size, str name) -> (Tensor, Tensor, Tensor)",
    _sort_index,
    _fake_sort,
    is_elementwise=False,
)


def sort_of(groups: Partition) -> tuple[Tensor, ...]:
    """Puts the GPU engine's sort of an index into the graph being compiled, where operators can share it."""
    if groups.sort or groups.index is None or engine_name(groups.index) != GPU_ENGINE:
        return groups.sort
    sort = tuple(_SORT_INDEX(groups.index, groups.size, groups.name))
    if groups.keeps_sort:
        groups.sort = sort
    return sort


def _failing_unless(valid: Tensor, x: Tensor) -> Tensor:
    """Returns `x` as int64. Exporters drop assertions, but every runtime refuses to index past the end."""
    failures = (~valid).long().reshape(-1).sum(0, keepdim=True)
    return x.long() + failures.new_zeros(1).index_select(0, failures).sum()


def checked_ids(ids: Tensor, size: int, name: str, ignore: int | None) -> Tensor:
    """Returns an int64 copy of `ids`, all in `[0, size)` or equal to `ignore`."""
    if is_exported():
        return _failing_unless(_in_range(ids, size, ignore), ids)
    return _CHECKED_IDS(ids, size, name, ignore)


def checked_counts(target: Tensor, is_one_hot: bool) -> Tensor:
    """Returns an integer target that is not negative, and with `is_one_hot`, not above 1."""
    if is_exported():
        return _failing_unless(_are_counts(target, is_one_hot), target)
    return _CHECKED_COUNTS(target, is_one_hot)


def checked_probabilities(target: Tensor, ignore: int) -> Tensor:
    """Returns floats that lie between 0 and 1, or equal `ignore`."""
    if is_exported():
        return target + _failing_unless(_errors.are_probabilities(target, ignore), target.new_zeros(()))
    return target.where(_IS_BINARY_LABEL(target.detach(), ignore), ignore)


def expand_ptr(ptr: Tensor, length: int) -> Tensor:
    """Returns the group of each of `length` rows."""
    if not is_exported():
        return _EXPAND_PTR(ptr, length)
    starts = _failing_unless(_are_bounds(ptr, length), ptr)[1:-1]
    return starts.new_zeros(length + 1).scatter_add(0, starts, torch.ones_like(starts)).cumsum(0)[:-1]


def read_count(value: Tensor) -> Any:
    """Returns a 0-D tensor as a size, in the form in which a trace or an exported program keeps it variable."""
    if not torch.compiler.is_dynamo_compiling() and jit_tracer() is not None:
        return value
    count = value.item()
    if is_exported():
        assume(count >= 0)
    return count


def highest(ids: Tensor, lowest: int) -> Tensor:
    """Returns the maximum, which is `lowest` if there are no ids."""
    return torch.cat([ids.reshape(-1), ids.new_full((1,), lowest)]).max()


def partition(index: Tensor, size: int | None, name: str, copies: bool = False) -> Partition:
    if not is_traced(index):
        return _cpu.partition(admit(index, name), size, name, copies)
    check_memory(index, name)
    if size is None:
        if index.is_meta:
            raise ValueError(f"{name} is a meta tensor, so the number of groups cannot be read from it. Pass size=.")
        size = read_count(highest(index, -1).long() + 1)
        if is_plain(index):
            _errors.check_inferred_size(size, index.shape[0], name)
    copies = copies or is_transformed()  # Under `vmap`, data does not show that it needs a gradient.
    groups = Partition(index.clone() if copies and not is_exported() else index, None, size, index.shape[0], name)
    groups.keeps_sort = torch.compiler.is_dynamo_compiling()
    return groups


def partition_of_lines(ids: Tensor, size: int | None, name: str) -> tuple[Partition, int]:
    """See its namesake in `_cpu`."""
    if not is_traced(ids):
        return _cpu.partition_of_lines(admit(ids, name), size, name)
    # Checked first, since a bad index would land in the next line's groups.
    within, (lines, _, after) = partition(ids.reshape(-1), size, name), ids.shape
    starts = torch.arange(lines, device=ids.device).view(lines, 1, 1) * (within.size * after)
    flat = (
        (starts + torch.arange(after, device=ids.device)).add(index_of(within).view(ids.shape), alpha=after).reshape(-1)
    )
    return Partition(flat, None, lines * within.size * after, flat.shape[0], name), within.size


def crowding(ids: Tensor, axis: int) -> tuple[int, int, int]:
    """See its namesake in `_cpu`."""
    return _cpu.crowding(admit(ids, "index"), axis)


def without_empty_groups(groups: Partition) -> Partition:
    """Returns the same groups, numbered below the number of rows."""
    sorted_index, order = index_of(groups).sort()
    numbers = (sorted_index != sorted_index.roll(1)).cumsum(0)
    numbers = torch.empty_like(order).scatter(0, order, numbers - numbers[:1])
    return Partition(numbers, None, groups.length, groups.length, groups.name)


def singletons(length: int, like: Tensor) -> Partition:
    """Returns a group for each row."""
    return Partition(None, torch.arange(length + 1, device=like.device), length, length)


def check(groups: Partition) -> None:
    """Checks the values now where that is free of a wait; elsewhere the first use does."""
    form = "ptr" if groups.index is None else "index"
    if groups.plan is None and not is_traced(getattr(groups, form)):
        setattr(groups, form, admit(getattr(groups, form), groups.name))
        _cpu.plan_of(groups)
    if groups.plan is not None:
        groups.plan.check()


def index_of(groups: Partition) -> Tensor:
    """Returns the checked int64 group of each row."""
    if groups.index is not None:
        return checked_ids(groups.index, groups.size, groups.name, None)
    return expand_ptr(groups.ptr, groups.length if groups.has_length else read_count(groups.ptr[-1]))


def counts_of(groups: Partition) -> Tensor:
    if groups.index is None:
        return (groups.ptr[1:] - groups.ptr[:-1]).long()
    if not is_traced(groups.index):
        check(groups)
        return torch.tensor(groups.plan.counts(), device="cpu")
    index = index_of(groups)
    return index.new_zeros(groups.size).scatter_add(0, index, torch.ones_like(index))


def ptr_of_sizes(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
