"""Builds a contest from one function, as each library writes it."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .harness import Call, Contest

Function = Callable[..., Any]

TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1, torch.float32: 1e-3, torch.float64: 1e-9}


def installed(name: str) -> Any:
    """Returns a peer's module, or None."""
    return importlib.import_module(name) if importlib.util.find_spec(name.partition(".")[0]) else None


jax = installed("jax")
if jax:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")


@dataclass
class Work:
    """Functions of the same inputs, of which the first is the differentiable data.

    Attributes:
        ours: Takes arrays or tensors.
        on_tensors: The peers that take tensors. The first is also run under `torch.compile`.
        on_arrays: The peers that take arrays and have no gradients.
        in_jax: Runs under `jax.jit`, with its inputs already on the device.
    """

    ours: Function
    on_tensors: dict[str, Function]
    on_arrays: dict[str, Function] = field(default_factory=dict)
    in_jax: Function | None = None


def contest(work: Work, way: str, *inputs: torch.Tensor) -> Contest:
    """Calls softreduce on an "array", a "tensor", a tensor with "backward", "compiled" with backward, or on a tensor
    "between" torch operations.
    """
    x, *others = inputs
    backward = way in ("backward", "compiled")
    result = work.ours(*inputs)
    upstream = torch.randn_like(result).masked_fill(result.isinf(), 0) if backward else None

    def on_tensors(function: Function) -> Call:
        if way == "between":
            return lambda: (_AWAKE.sum(), function(*inputs))[1]
        if upstream is None:
            return lambda: function(*inputs)
        leaf = x.detach().requires_grad_()
        return lambda: (y := function(leaf, *others), *torch.autograd.grad(y, leaf, upstream.to(y.dtype)))

    def on_arrays(function: Function) -> Call:
        arrays = [each.numpy() for each in inputs]
        return lambda: function(*arrays)

    torch.compiler.reset()
    functions = work.on_tensors | {"torch.compile": _compiled(next(iter(work.on_tensors.values())))}
    peers = {name: on_tensors(function) for name, function in functions.items()}
    if jax and work.in_jax and way != "between":
        peers["JAX"] = _jitted(work.in_jax, inputs, upstream)
    if way == "array":
        peers |= {name: on_arrays(function) for name, function in work.on_arrays.items()}
    ours = (
        on_arrays(work.ours) if way == "array" else on_tensors(_compiled(work.ours) if way == "compiled" else work.ours)
    )
    # The least traffic: read the input and write the result; backward, read one such array and write another.
    passes = [(x, result)] + [(x if result.numel() < x.numel() else upstream, x)] * backward
    return Contest(ours, peers, {"plain pass": _plain_pass(passes)}, TOLERANCES[x.dtype])


_AWAKE = torch.ones(2**16)  # Enough for torch to use its workers, which then spin.


def _compiled(function: Function) -> Function:
    return torch.compile(function, dynamic=False)


def _jitted(function: Function, inputs: tuple[torch.Tensor, ...], upstream: torch.Tensor | None) -> Call:
    def with_gradient(upstream: Any, x: Any, *others: Any) -> Any:
        y, pull_back = jax.vjp(lambda x: function(x, *others), x)
        return y, *pull_back(upstream.astype(y.dtype))

    jitted = jax.jit(function if upstream is None else with_gradient)
    tensors = inputs if upstream is None else (upstream, *inputs)
    arrays = [jax.numpy.array(jax.numpy.from_dlpack(each.contiguous())) for each in tensors]
    return lambda: jax.block_until_ready(jitted(*arrays))


def _plain_pass(passes: list[tuple[Any, torch.Tensor]]) -> Call:
    """Copies to new memory, in huge pages as NumPy allocates them, or only reads where the result is small."""
    steps = [(torch.ones(source.nbytes // 4), min(source.nbytes, target.nbytes) // 4) for source, target in passes]

    def run() -> Any:
        return [
            (torch.from_numpy(np.empty(written, np.float32)).copy_(source[:written]), source[written:].sum())
            for source, written in steps
        ]

    return run
