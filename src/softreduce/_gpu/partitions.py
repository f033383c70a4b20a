"""Checks and sorts a partition on the device. A bad value fails an assertion before any later kernel starts."""

import torch
from torch import Tensor

from .._types import Partition

assert_on_device = torch._assert_async  # PyTorch has no public assertion that spares the host a wait.


def index_format(size: int) -> str:
    return "int32" if size < 2**31 else "int64"


def _checked_index(index: Tensor, size: int, name: str) -> Tensor:
    if size == 0 and index.shape[0]:
        raise IndexError(f"{name} has {index.shape[0]} entries, but the size is 0. Raise the size.")
    index = index if size < 2**31 else index.long()
    clamped = index.clamp(0, max(size - 1, 0))
    assert_on_device(clamped.eq(index).all(), f"{name} holds a value outside [0, {size})")
    return clamped.int() if size < 2**31 else clamped


def _sorted(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    in_order, order = index.sort(stable=True)
    return order, torch.searchsorted(in_order, torch.arange(size + 1, dtype=index.dtype, device=index.device))


def sort_index(index: Tensor, size: int, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Returns what `Partition.sort` holds. Its index is always int32, so that no graph's types depend on a size."""
    index = _checked_index(index, size, name)
    return index.int(), *_sorted(index, size)


class Plan:
    """A partition that is safe to follow.

    Attributes:
        index: The group of each row.
        order: The rows, group by group. None for a pointer, and until `sort` is called.
        starts: Where each group starts in that order, and then the number of rows.
    """

    def __init__(self, groups: Partition) -> None:
        self.size = groups.size
        self.order: Tensor | None = None
        self.starts: Tensor | None = None
        if groups.index is None:
            self._expand(groups.ptr.long().contiguous(), groups.length)
        elif _has_fitting_sort(groups):
            self.index, self.order, self.starts = groups.sort
        else:
            self.index = _checked_index(groups.index, groups.size, groups.name)

    def _expand(self, ptr: Tensor, length: int) -> None:
        is_valid = torch.cat([ptr[:1] == 0, ptr[1:] >= ptr[:-1], ptr[-1:] == length]).all()
        assert_on_device(is_valid, f"ptr must rise from 0 to {length}")
        rows = torch.arange(length, device=ptr.device)
        self.index = torch.searchsorted(ptr[1:-1], rows, right=True, out_int32=self.size < 2**31)
        self.starts = ptr

    def sort(self) -> Tensor:
        """Returns `starts`."""
        if self.starts is None:
            self.order, self.starts = _sorted(self.index, self.size)
        return self.starts


def _has_fitting_sort(groups: Partition) -> bool:
    """A recorded graph takes its sizes from its inputs, so they may differ from those of the sort."""
    if not groups.sort or index_format(groups.size) != "int32":
        return False
    lengths = (groups.length, groups.length, groups.size + 1)
    dtypes = (torch.int32, torch.int64, torch.int64)
    return all(
        x.shape == (length,) and x.dtype == dtype and x.device == groups.index.device and x.is_contiguous()
        for x, length, dtype in zip(groups.sort, lengths, dtypes, strict=True)
    )


def plan_of(groups: Partition) -> Plan:
    """Returns the plan for the current stream: another stream, or a graph being captured, may not have run yet."""
    given, stream = groups.ptr if groups.index is None else groups.index, None
    if given.is_cuda:
        if torch.cuda.is_current_stream_capturing():
            return Plan(groups)
        stream = torch.cuda.current_stream(given.device)
    plan = groups.device_plans.get(stream)
    if plan is None:
        plan = groups.device_plans[stream] = Plan(groups)
    return plan


def counts(groups: Partition) -> Tensor:
    return plan_of(groups).sort().diff()
