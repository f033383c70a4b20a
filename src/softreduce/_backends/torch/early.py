"""Gradients that a loss finds in its forward pass, in the same visit to the data."""

import math
from typing import Any

import torch
from torch import Tensor

from .gate import check_memory, require
from .private import is_dense_memory
from .routing import is_traced

# An early gradient is held until the backward pass. Beyond the cache, scaling it would also cost more than it saves.
_MOST_BYTES = 2**25


def comes_early(logits: Tensor, reduction: str) -> bool:
    """Half precision would be rounded twice, and could underflow before a loss scale reached it."""
    return reduction != "none" and logits.itemsize > 2 and logits.nbytes <= _MOST_BYTES


def handed_over(ctx: Any, gradient: Tensor, logits: Tensor, grad: Tensor, factor: float = 1.0) -> Tensor | None:
    """Scales the gradient in place. Returns None where it must be computed anew, as in a second backward pass."""
    is_first_pass, ctx.was_handed_over = not getattr(ctx, "was_handed_over", False), True
    require(logits, "logits", gradient.shape)
    check_memory(logits, "logits")
    if is_first_pass and not (torch.is_grad_enabled() or is_traced(grad)) and is_dense_memory(grad):
        factor *= grad.item()
        if math.isfinite(factor):  # Or the zeros of rows that do not count would become NaN.
            return gradient.data if factor == 1 else gradient.data.mul_(factor)
    return None
