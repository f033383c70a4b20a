"""Decides how a call on tensors runs: straight in a kernel, as a registered operator, or as a plain formula."""

import functools
import importlib
import importlib.util
from types import ModuleType

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# The module that holds the kernels of each device type. Other devices run the formulas.
ENGINES = {"cpu": "softreduce._cpu"}
if importlib.util.find_spec("triton"):
    ENGINES["cuda"] = "softreduce._gpu"

_imported = functools.cache(importlib.import_module)


def engine_name(x: Tensor) -> str | None:
    return ENGINES.get("cpu" if x.is_cpu else x.device.type)


def engine_of(x: Tensor) -> ModuleType:
    return _imported(ENGINES["cpu" if x.is_cpu else x.device.type])


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work. Kernels and custom operators would drop their tangents."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_recorded() -> bool:
    """Whether something watches the operators that run, and would miss a direct call of a kernel."""
    return is_dynamo_compiling() or _len_torch_dispatch_stack() > 0 or _get_tracing_state() is not None


def is_plain(x: Tensor) -> bool:
    """Whether `x` is ordinary memory that outlives the call."""
    return not is_recorded() and not is_transformed() and type(x) in PLAIN_TYPES and not x.is_meta


def is_traced(x: Tensor) -> bool:
    """Whether reading the values of `x` is impossible, or would make the host wait for a device."""
    return not (x.is_cpu and is_plain(x))
