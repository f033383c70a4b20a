"""Every private name of PyTorch that softreduce relies on, so that a new release needs checking in one place."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import DispatchKey, _dispatch_keys
from torch._C._functorch import is_legacy_batchedtensor, unwrap_if_dead
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

assert_on_device = torch._assert_async
below_autograd = torch._C._AutoDispatchBelowAutograd
count_dispatch_modes = torch._C._len_torch_dispatch_stack
has_bfloat16_products = torch.cpu._is_avx512_bf16_supported
is_vectorised_gradient = is_legacy_batchedtensor  # As `torch.autograd.functional` and `gradcheck` pass upstream.
jit_tracer = torch._C._get_tracing_state

_DENSE_KEYS = torch._C.DispatchKeySet(DispatchKey.ADInplaceOrView)
for _device in ("CPU", "CUDA"):
    for _role in ("", "Autograd", "Autocast"):
        _DENSE_KEYS = _DENSE_KEYS.add(getattr(DispatchKey, _role + _device))
_OTHER_KEYS = ~_DENSE_KEYS.raw_repr()


def is_dense_memory(x: Tensor) -> bool:
    """Whether the values of `x` are what its storage holds: it is no wrapper, lazy view or other layout."""
    return not _dispatch_keys(x).raw_repr() & _OTHER_KEYS


def unwrapped(x: Tensor) -> Tensor:
    """Removes one layer that stands between a tensor and its values, or returns `x` if it knows none."""
    if hasattr(x, "trigger_wait"):  # The result of a collective that is still running.
        return x.trigger_wait()
    if torch._is_functional_tensor(x):
        torch._sync(x)
        return torch._from_functional_tensor(x)
    if x._is_zerotensor():  # Autograd's gradient of 0, which has no memory.
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    return x.resolve_neg() if x.is_neg() else unwrap_if_dead(x)


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work. Kernels and custom operators would drop their tangents."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the second that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
