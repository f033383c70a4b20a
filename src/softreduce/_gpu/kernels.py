"""Compiles the source of a variant, once for each device."""

import functools
import hashlib
import linecache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from . import functions
from .layouts import Variant
from .source import Source, write


class Kernel(NamedTuple):
    source: Source
    compiled: Any  # `compiled[grid](*arguments)` launches it, with none of Triton's search for a specialisation.


@functools.cache
def kernel_of(variant: Variant, device: int) -> Kernel:
    """`device` must be the current one."""
    source = write(variant)
    function = _define(source.text)[f"{variant.name}_kernel"]
    # A dtype stands for an aligned tensor.
    examples = [
        (0 if dtype == "int64" else 0.0) if name.endswith("_number") else getattr(torch, dtype)
        for name, dtype in (source.operands | source.arrays).items()
    ]
    examples += [0] * (len(source.sizes) + (source.steps > 1))
    compiled = function.warmup(
        *examples,
        grid=(1,),
        num_warps=variant.tiling.warps,
        enable_fp_fusion=False,  # It would spoil differences that programs rely on being exactly 0.
        maxnreg=64 if variant.tiling.warps == 32 else None,  # Or ptxas may spill to fit two programs at once.
    )
    return Kernel(source, function if compiled is None else compiled)  # The interpreter compiles nothing.


def _define(text: str) -> dict[str, Any]:
    """Triton reads a function's source back through `inspect`, which looks in `linecache`."""
    filename = f"<softreduce kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    scope = {"__name__": __name__, "triton": triton, "tl": tl}
    scope |= {name: getattr(functions, name) for name in ("exp_in_float64", "log1p", "tanh", "multiply_mantissas")}
    exec(compile(text, filename, "exec"), scope)
    return scope


@triton.jit
def _nothing() -> None:
    pass


def launch_nothing(device: int) -> None:
    """Raises unless Triton can run on the device."""
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        raise NotImplementedError(f"the kernels need Triton 3.6 or newer, and this is {triton.__version__}")
    with torch.cuda.device(device):
        _nothing[(1,)]()
