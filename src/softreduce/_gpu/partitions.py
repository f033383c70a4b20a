"""Checks and sorts a partition on the device."""

from functools import cached_property

import torch
from torch import Tensor

from .._backends.torch.indices import index_of
from .._types import Partition


class Plan:
    """A partition whose index is safe to follow. A bad value has by then failed an assertion on the device."""

    def __init__(self, groups: Partition) -> None:
        self.size, self.is_sorted = groups.size, groups.index is None
        self.index = index_of(groups).to(torch.int32 if groups.size < 2**31 else torch.int64)

    @cached_property
    def segments(self) -> tuple[Tensor, Tensor | None, Tensor]:
        """Returns the pointer, the order of the rows, and the index in that order."""
        owners, order = (self.index, None) if self.is_sorted else self.index.sort(stable=True)
        bounds = torch.arange(self.size + 1, dtype=owners.dtype, device=owners.device)
        return torch.searchsorted(owners, bounds), order, owners


def plan_of(groups: Partition) -> Plan:
    """Returns the plan for the current stream: another stream, or a graph being captured, may not have run yet."""
    source, stream = groups.ptr if groups.index is None else groups.index, None
    if source.is_cuda:
        if torch.cuda.is_current_stream_capturing():
            return Plan(groups)
        stream = torch.cuda.current_stream(source.device)
    if stream not in groups.device_plans:
        groups.device_plans[stream] = Plan(groups)
    return groups.device_plans[stream]
