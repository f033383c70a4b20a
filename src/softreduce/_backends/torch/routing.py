"""Decides how a call on tensors runs: straight in a kernel, as a registered operator, or as a plain formula."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ... import _settings
from ..._engine import Engine
from ..._shelter import sheltered
from .private import constant_when_compiled, count_dispatch_modes, is_eager, is_exporting, jit_tracer

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

CPU_ENGINE, GPU_ENGINE = "softreduce._cpu", "softreduce._gpu"
# The module that holds the kernels of each device type. Other devices run the formulas.
ENGINES = {"cpu": CPU_ENGINE, "cuda": GPU_ENGINE}

_imported: Callable[[str], Any] = functools.cache(importlib.import_module)

# While tracing, sizes are tensors, and the tracer warns of each check on them. No result depends on those checks.
warnings.filterwarnings("ignore", "Converting a tensor to a Python boolean", torch.jit.TracerWarning, r"softreduce\.")


def engine_name(x: Tensor) -> str | None:
    if x.is_cpu:
        return ENGINES.get("cpu")
    return ENGINES.get("cuda") if x.is_cuda and _runs_gpu_kernels(x.get_device()) else None


def engine_of(x: Tensor) -> Engine:
    return _imported(ENGINES["cpu" if x.is_cpu else "cuda"])


@constant_when_compiled
def _runs_gpu_kernels(device: int) -> bool:
    return _settings.wants_gpu_kernels() and _triton_works(device)


@functools.cache
def _triton_works(device: int) -> bool:
    """Launches an empty kernel, which needs all that the others do: Triton, a C compiler, and a device it supports."""
    try:
        if torch.version.hip:
            raise NotImplementedError("the kernels are written for CUDA, and this device runs ROCm")
        sheltered(lambda: _imported(GPU_ENGINE).launch_nothing(device))
    except Exception as error:
        warnings.warn(
            f"softreduce runs its plain PyTorch formulas on GPU {device}, which are slower and need more memory than "
            f"its Triton kernels. The cause is {error!r}. Set SOFTREDUCE_GPU_KERNELS=0 to choose them on purpose.",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return True


def is_exported() -> bool:
    """Whether the call is recorded into a program that must run without softreduce."""
    return is_exporting() or (not is_dynamo_compiling() and jit_tracer() is not None)


def is_recorded() -> bool:
    """Whether something watches the operators that run, and would miss a direct call of a kernel."""
    return is_dynamo_compiling() or count_dispatch_modes() > 0 or jit_tracer() is not None


def is_plain(x: Tensor) -> bool:
    """Whether `x` is ordinary memory that outlives the call."""
    return is_eager() and type(x) in PLAIN_TYPES and not x.is_meta


def is_traced(x: Tensor) -> bool:
    """Whether reading the values of `x` is impossible, or would make the host wait for a device."""
    return not (x.is_cpu and is_eager() and type(x) in PLAIN_TYPES)
