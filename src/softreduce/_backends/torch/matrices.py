"""What `projection` needs of tensors: the protocol `Matrices`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, float32, float64, int64  # noqa: F401

from ... import _cpu
from ..._types import FORMATS
from .indices import checked_ids  # noqa: F401
from .private import linear_by_onednn
from .tensors import astype, where, widest_float  # noqa: F401

_HAS_WIDE_PRODUCTS = torch.__version__ >= "2.8"
_LEAST_FOR_ONEDNN = 64  # Along each axis. It compiles for each new shape, and its result must be copied.


def is_on_cpu(x: Tensor) -> bool:
    return x.is_cpu


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _cpu.empty(like, shape, FORMATS[dtype]) if like.is_cpu else like.new_empty(shape, dtype=dtype)


def zeros(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return empty(like, shape, dtype).zero_()


def drops_rows(like: Tensor) -> bool:
    """Whether rows that do not count can be left out. A CUDA graph cannot wait for the number of the others."""
    return not (like.is_cuda and torch.cuda.is_current_stream_capturing())


def coordinates(chosen: Tensor | None, shape: tuple[int, ...], like: Tensor) -> tuple[Tensor, ...]:
    """Returns the coordinates of the chosen entries, or of all for None."""
    if chosen is not None:
        return chosen.nonzero(as_tuple=True)
    flat = torch.arange(math.prod(shape), device=like.device)
    return tuple(flat // max(math.prod(shape[k + 1 :]), 1) % max(length, 1) for k, length in enumerate(shape))


def multiply(out: Tensor, a: Tensor, b: Tensor, accumulates: bool) -> None:
    """Sets `out` to `a @ b`, or adds that to it. `out` may be float32 where the factors are half precision."""
    if _onednn_is_faster(a, b):
        product = linear_by_onednn(a, b.T)
    elif out.dtype is a.dtype:
        out.addmm_(a, b, beta=int(accumulates))
        return
    else:
        product = torch.mm(a, b, out_dtype=out.dtype) if out.is_cuda and _HAS_WIDE_PRODUCTS else a @ b
    (out.add_ if accumulates else out.copy_)(product)


def _onednn_is_faster(a: Tensor, b: Tensor) -> bool:
    """PyTorch multiplies float32 with MKL, which leaves the AVX-512 of AMD's CPUs unused. Its oneDNN does not."""
    if not (_cpu.IS_AMD_WITH_AVX512 and a.is_cpu and a.dtype is torch.float32):
        return False
    fits = min(*a.shape, b.shape[1]) >= _LEAST_FOR_ONEDNN and (b.is_contiguous() or b.T.is_contiguous())
    return fits and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
