"""Conversions of tensors. `protocol` describes each, and `arrays` has its namesake."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _errors
from ..._types import ArrayLike
from ..reading import as_real_array
from .gate import FLOATS, IDS, admit, check_memory
from .private import jit_tracer
from .routing import is_traced

KINDS = {
    **dict.fromkeys([torch.float16, torch.bfloat16, torch.float32, torch.float64], "f"),
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], "i"),
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], "u"),
    torch.bool: "b",
}


def is_sharded(x: object) -> bool:
    return type(x) is not Tensor and isinstance(x, Tensor) and hasattr(x, "placements")


def as_data(x: Tensor, name: str, *, is_operand: bool = False) -> Tensor:
    _check_kind(x, name)
    if not (is_operand and x.dtype in FLOATS and x.is_contiguous()):
        check_memory(x, name)
    return x


def _check_kind(x: Tensor, name: str) -> None:
    if type(x) is not Tensor and is_sharded(x):
        raise TypeError(f"{name} is a DTensor, which only the losses of sharded logits take. Pass .full_tensor().")
    if x.dtype not in KINDS:
        raise TypeError(f"{name} has dtype {x.dtype}, but it must hold integers or floats of 16 to 64 bits. Cast it.")
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"{name} is sparse or nested, but it must be dense. Pass its values to a group_ function.")


def as_index(value: ArrayLike, x: Tensor, name: str) -> Tensor:
    if type(value) is not Tensor or value.dtype not in IDS or not (value.is_cpu and x.is_cpu):
        return as_companion(value, x, name)
    _check_kind(value, name)
    if not value.is_contiguous():
        check_memory(value, name)
    return value


def as_companion(value: ArrayLike, x: Tensor, name: str, *, is_operand: bool = False) -> Tensor:
    if isinstance(value, Tensor):
        if not (value.is_cpu and x.is_cpu) and value.device != x.device:
            raise ValueError(f"{name} is on {value.device}, but the data is on {x.device}. Move both to one device.")
        return as_data(value, name, is_operand=is_operand)
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(value), device=x.device)
    array = as_real_array(value, name)
    if array.dtype.name == "bfloat16" or (array.dtype == np.float64 and widest_float(x) is torch.float32):
        array = array.astype(np.float32)
    # A copy: PyTorch cannot share read-only or reversed memory, nor notice a write to it before the backward pass.
    return torch.from_numpy(np.array(array, array.dtype.str, order="C")).to(x.device)


def as_array(x: Tensor, name: str) -> np.ndarray:
    """Returns a copy, made by NumPy: torch's would start its threads, and `.numpy()` would forbid resizing `x`."""
    x = admit(x.detach(), name)
    if x.dtype is torch.bfloat16:
        return (np.from_dlpack(x.view(torch.int16)).astype(np.int32) << 16).view(np.float32)
    return np.from_dlpack(x).copy()


def as_ids(ids: Tensor, name: str) -> Tensor:
    if ids.dtype is torch.int64 or ids.dtype is torch.int32:
        return ids
    if ids.dtype is not torch.uint64:
        return ids.long()
    if not is_traced(ids):
        _errors.check_range(ids.clone().numpy(), 2**63, name)
    # What wraps around could pass for `ignore_index`, so it becomes an id that no data is long enough for.
    return ids.long().where(ids.long() >= 0, 2**62)


def is_traced_size(value: Tensor) -> bool:
    """Whether `value` stands for a size while `torch.jit.trace` records, and must stay a tensor."""
    return not torch.compiler.is_dynamo_compiling() and jit_tracer() is not None and kind(value) == "i"


def as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else astype(x, torch.get_default_dtype())


def widest_float(x: Tensor) -> torch.dtype:
    return torch.float32 if x.is_mps else torch.float64


def default_float() -> torch.dtype:
    return torch.get_default_dtype()


def float_type(dtype: object) -> torch.dtype:
    if not isinstance(dtype, torch.dtype) or dtype not in FLOATS:
        raise TypeError(f"dtype is {dtype!r}, but for a tensor it must be a float type of PyTorch of 16 to 64 bits.")
    return dtype


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which floats of `dtype` are computed."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def kind(x: Tensor) -> str:
    return KINDS[x.dtype]


def astype(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)


def near_one(weights: Tensor) -> Tensor:
    if not is_traced(weights) and weights.numel():
        lowest, highest = (weights.detach() if weights.requires_grad else weights).aminmax()
        if 1e-6 < max(-lowest.item(), highest.item()) < 1e6:
            return weights
    largest = torch.cat([weights.detach().abs().reshape(-1), weights.new_zeros(1)]).max()
    return weights.to(widest_float(weights)) / largest.where((largest > 0) & (largest < torch.inf), 1)


def dropout(x: Tensor, probability: float) -> Tensor:
    return torch.nn.functional.dropout(x, probability)


def random_seeds(shape: tuple[int, ...], like: Any, generator: torch.Generator | None) -> Tensor:
    if generator is None:
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=like.device)
    seeds = torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=generator.device, generator=generator)
    return seeds.to(like.device if isinstance(like, Tensor) else "cpu")


def filled(like: Tensor, shape: tuple[int, ...], value: float) -> Tensor:
    return like.new_full(shape, value, dtype=accumulator(like.dtype))


def where(condition: Tensor, x: Tensor, other: Any) -> Tensor:
    return x.where(condition, other)


def copy(x: Tensor) -> Tensor:
    return x.clone()


def moveaxis(x: Tensor, source: int | tuple[int, ...], destination: int | tuple[int, ...]) -> Tensor:
    return x if source == destination else x.movedim(source, destination)  # type: ignore[arg-type]


def is_contiguous(x: Tensor) -> bool:
    return x.is_contiguous()


def strides(x: Tensor) -> tuple[int, ...]:
    return x.stride()


def device(x: Tensor) -> torch.device:
    return x.device


def needs_grad(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def unbox(x: Tensor) -> Tensor:
    return x


def check_out(out: object, x: Tensor) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"out is a {type(out).__name__}, but it must be a tensor, like the result.")
    as_companion(out, x, "out")
    if needs_grad(x) or needs_grad(out):
        raise ValueError("out= does not support autograd, but x or out requires a gradient. Leave out= away.")


def assign(out: Tensor, value: Tensor) -> None:
    out.copy_(value)
