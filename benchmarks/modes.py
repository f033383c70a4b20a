"""The ways in which a PyTorch program can call a function, each as one call to time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, func

from .harness import Call

Function = Callable[..., Tensor]

EAGER = ("forward", "backward", "second derivative")
TRANSFORMS = ("func.grad", "vmap", "per-sample gradients", "jvp", "jacrev", "hessian-vector product")
BATCH = 8  # Of vmap, and the rows of a Jacobian.


def call_in(mode: str, function: Function, x: Tensor, *others: Any) -> Call:
    """Calls `function(x, *others)`. All that is drawn at random here is the same for each function."""
    if mode == "forward":
        return lambda: function(x, *others)
    generator, result = torch.Generator().manual_seed(0), function(x, *others).detach()
    upstream = torch.randn(result.shape, generator=generator).to(result.dtype).masked_fill(result < -1e4, 0)
    direction, leaf = torch.randn(x.shape, generator=generator).to(x.dtype), x.detach().requires_grad_()

    def of_x(x: Tensor) -> Tensor:
        return function(x, *others)

    def weighted(x: Tensor) -> Tensor:
        return (of_x(x) * upstream).sum()

    def backward(function: Function) -> Call:
        return lambda: torch.autograd.grad(y := function(leaf, *others), leaf, upstream.to(y.dtype))[0]

    def second_derivative() -> Tensor:
        scaled = upstream.detach().requires_grad_()  # As in a model, so that a linear function has a second pass too.
        (forces,) = torch.autograd.grad(y := of_x(leaf), leaf, scaled.to(y.dtype), create_graph=True)
        return torch.autograd.grad(forces, (scaled, leaf), direction, allow_unused=True)[0]

    if mode == "compiled":
        return backward(torch.compile(function, dynamic=False))
    if mode in ("vmap", "per-sample gradients"):
        batch, mapped = torch.stack([x] * BATCH), func.vmap(of_x if mode == "vmap" else func.grad(weighted))
        return lambda: mapped(batch)
    return {
        "backward": backward(function),
        "second derivative": second_derivative,
        "func.grad": lambda: func.grad(weighted)(x),
        "jvp": lambda: func.jvp(of_x, (x,), (direction,))[1],
        "jacrev": lambda: func.jacrev(lambda x: of_x(x).flatten()[:BATCH])(x),
        "hessian-vector product": lambda: func.jvp(func.grad(weighted), (x,), (direction,))[1],
    }[mode]
