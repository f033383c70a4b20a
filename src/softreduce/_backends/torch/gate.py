"""The checks that every tensor passes before an engine takes its address."""

from collections.abc import Container, Sequence

import torch
from torch import Tensor

from ..._types import Partition
from .private import is_dense_memory, unwrapped

FLOATS = frozenset([torch.float16, torch.bfloat16, torch.float32, torch.float64])
IDS = frozenset([torch.int32, torch.int64])
MASKS = frozenset([torch.bool])


def is_ready(x: Tensor) -> bool:
    """Whether `x` is contiguous memory that `admit` would return as it is. Most tensors are, and this is quicker."""
    return (
        is_dense_memory(x)
        and x.is_contiguous()
        and x.untyped_storage().nbytes() >= x.nbytes + x.storage_offset() * x.itemsize
    )


def admit(x: Tensor, name: str) -> Tensor:
    """Returns the values of `x` as real, dense memory that is large enough for its shape."""
    if is_ready(x):
        return x
    while not is_dense_memory(x):
        wrapper, x = x, unwrapped(x)
        if x is wrapper:
            raise TypeError(
                f"{name} is a {type(x).__name__} on {x.device} that has no dense memory of its own. "
                "Pass an ordinary tensor."
            )
    _check_storage(x, name)
    return x


def check_memory(x: Tensor, name: str) -> None:
    """Protects one of PyTorch's own operations, many of which would also read past a storage that was freed."""
    if not torch.compiler.is_compiling() and not is_ready(x) and is_dense_memory(x):
        _check_storage(x, name)


def _check_storage(x: Tensor, name: str) -> None:
    spanned = x.itemsize * (1 + sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True)))
    needed, held = spanned + x.storage_offset() * x.itemsize, x.untyped_storage().nbytes()
    if held < needed and x.numel():
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, which needs {needed} bytes, but its storage has {held}. "
            "It was freed or resized, as FSDP does outside a module's own call."
        )


def require(x: Tensor | None, name: str, shape: Sequence[int] | None, dtypes: Container[torch.dtype] = FLOATS) -> None:
    """Checks an operand, if it is there. A stored graph or a changed `.data` can pass anything."""
    if x is None:
        return
    if shape is not None and x.shape != shape:
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but the other operands need it to have {tuple(shape)}.")
    if x.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {x.dtype}, which does not fit the operation or its other operands.")


def length_along(x: Tensor, name: str, axis: int) -> int:
    if not 0 <= axis < x.ndim:
        raise IndexError(f"axis is {axis}, but {name} has {x.ndim} axes.")
    return x.shape[axis]


class Unmeasured(Partition):
    """A partition as an operator receives it. Its sizes were those of the recording, and yield to the inputs'."""

    def __init__(self, index: Tensor | None, ptr: Tensor | None, size: int, length: int, name: str) -> None:
        source = ptr if index is None else index
        assert source is not None
        if source.ndim != 1 or (index is None and source.shape[0] == 0):
            raise ValueError(f"{name} has shape {tuple(source.shape)}, but it must be a 1-D index or pointer.")
        check_memory(source, name)
        if source.dtype not in IDS:
            if source.is_floating_point() or source.is_complex():
                raise TypeError(f"{name} has dtype {source.dtype}, but it must hold integers.")
            source = source.long()
        if index is None:
            super().__init__(None, source, source.shape[0] - 1, length, name)
        else:
            super().__init__(source, None, size, source.shape[0], name)


def fit(groups: Partition, *, length: int | None = None, size: int | None = None) -> None:
    """Checks a partition against the rows of the data, or against those of a table with one row for each group."""
    if groups is None:
        raise TypeError("The operation needs an index or a pointer, and has neither.")
    if type(groups) is Unmeasured and groups.plan is None:
        if length is not None and groups.index is None:
            groups.length = length
        if size is not None and groups.index is not None:
            groups.size = size
    if length is not None and groups.length != length:
        raise ValueError(f"{groups.name} covers {groups.length} rows, but the data has {length}.")
    if size is not None and groups.size != size:
        raise ValueError(f"{groups.name} has {groups.size} groups, but the data has rows for {size}.")
