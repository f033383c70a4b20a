"""The choice between the GPU's kernels and the plain formulas."""

import functools
import os

_gpu_kernels: bool | None = None


def set_gpu_kernels(enabled: bool | None) -> None:
    """Chooses between the Triton kernels (True) and the plain PyTorch formulas (False) for CUDA tensors.

    None restores the default: the kernels, unless the environment has `SOFTREDUCE_GPU_KERNELS=0`.
    """
    global _gpu_kernels
    if enabled is not None and not isinstance(enabled, bool):
        raise TypeError(f"enabled must be True, False or None, not {enabled!r}.")
    _gpu_kernels = enabled


def wants_gpu_kernels() -> bool:
    return _from_environment() if _gpu_kernels is None else _gpu_kernels


@functools.cache
def _from_environment() -> bool:
    text = os.environ.get("SOFTREDUCE_GPU_KERNELS", "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"SOFTREDUCE_GPU_KERNELS is {text!r}, but it must be 0 or 1. Fix or unset it.")
    return text != "0"
