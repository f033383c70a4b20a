"""Addresses, strides and allocation, for arrays and CPU tensors alike.

Tensors are never viewed as arrays, nor made from them: either would forbid resizing their storage.
"""

import ctypes
import functools
import math
import mmap
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._types import ArrayLike
from .frames import MEMORY, header_of, launcher
from .sharing import ALONE

_WORTH_HUGE_PAGES = 2**22  # Bytes
_LARGEST_IN_HEAP = 2**25 - 2**16  # What glibc's threshold can rise to, less its rounding.
_ONE_OPERAND = header_of(0, bytes([MEMORY]))


def is_array(x: ArrayLike) -> bool:
    return isinstance(x, np.ndarray)


def address(x: ArrayLike) -> int:
    return launcher()(_ONE_OPERAND, 0, ALONE, (x,))  # `x.ctypes.data` takes five times as long.


def strides(x: ArrayLike) -> tuple[int, ...] | None:
    """Returns the strides in elements: None for contiguous data, and () where they fall between elements."""
    if not isinstance(x, np.ndarray):
        return None if x.is_contiguous() else x.stride()
    if x.flags.c_contiguous:
        return None
    return tuple(stride // x.itemsize for stride in x.strides) if x.flags.aligned else ()


def contiguous(x: ArrayLike) -> ArrayLike:
    if strides(x) is None:
        return x
    if isinstance(x, np.ndarray):
        return np.ascontiguousarray(x)
    return empty(x, x.shape).copy_(x.detach())


def as_array(x: ArrayLike) -> np.ndarray:
    """Returns integers as an array, for the rare paths that NumPy serves."""
    return x if isinstance(x, np.ndarray) else x.clone().numpy()


def torch_dtype(format: str) -> Any:
    return getattr(sys.modules["torch"], format)


def empty(like: ArrayLike, shape: Any, format: str | None = None) -> ArrayLike:
    """Returns contiguous memory of the kind of `like`, and of its dtype unless `format` names another."""
    if isinstance(like, np.ndarray):
        return np.empty(shape, format or like.dtype)
    lengths = shape or ((),)  # Torch reads separate lengths faster than a tuple of them.
    result = like.new_empty(*lengths, dtype=torch_dtype(format)) if format else like.new_empty(*lengths)
    if result.nbytes >= _WORTH_HUGE_PAGES and sys.platform == "linux":
        # Page faults would cost more than the kernel. NumPy gives the same advice, and torch does not.
        _advise(result, mmap.MADV_HUGEPAGE)
    return result


def discard(x: ArrayLike) -> None:
    """Gives the pages of large, contiguous scratch memory back to the system. Its values are lost.

    glibc does that itself, unless it found room for the block in its heap. There it would stay beside the next one.
    """
    if x.nbytes > _LARGEST_IN_HEAP and sys.platform == "linux":
        _advise(x, mmap.MADV_DONTNEED)


def _advise(x: ArrayLike, advice: int) -> None:
    """Covers only the pages that `x` has to itself."""
    skipped = -address(x) % mmap.PAGESIZE
    _madvise()(address(x) + skipped, (x.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE, advice)


def allocator(like: ArrayLike, shape: tuple[int, ...], format: str | None) -> Callable[[ArrayLike], ArrayLike]:
    """Returns the quickest form of `empty` for data of the same kind as `like`."""
    if is_array(like) or format or 8 * math.prod(shape) >= _WORTH_HUGE_PAGES:
        return lambda like: empty(like, shape, format)
    return operator.methodcaller("new_empty", *shape or [()])


@functools.cache
def keep_freed_memory() -> None:
    """Allocates and frees a block, without touching it. glibc then keeps twice as much freed memory for reuse.

    Until it has seen one, it returns a call's results and tables to the system, and the next call's page faults cost
    five times as much as its kernel.
    """
    np.empty(_LARGEST_IN_HEAP, np.int8)


@functools.cache
def _madvise() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def _overlaps(dense: ArrayLike, x: ArrayLike) -> bool:
    """Whether the contiguous `dense` may share memory with `x`."""
    low = high = address(x)
    steps = x.strides if isinstance(x, np.ndarray) else [stride * x.itemsize for stride in x.stride()]
    for length, step in zip(x.shape, steps, strict=True):
        low, high = low + min(0, step * (length - 1)), high + max(0, step * (length - 1))
    return low < address(dense) + dense.nbytes and address(dense) < high + x.itemsize


def can_write_into(out: ArrayLike, x: ArrayLike) -> bool:
    """Whether a kernel can put a result for each element of `x` straight into `out`."""
    if out.dtype != x.dtype or strides(out) is not None:
        return False
    return not _overlaps(out, x) or (address(out) == address(x) and strides(x) is None)
