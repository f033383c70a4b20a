"""Small parts that the rules of several primitives share."""

from typing import Any

import torch
from torch import Tensor

from ..._shapes import resized
from ..._types import Partition


def like(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def with_length(x: Tensor, axis: int, length: int, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(resized(x.shape, axis, length), dtype=dtype)


def per_group(x: Tensor, groups: Partition | None, axis: int, *_: object) -> Tensor:
    return with_length(x, axis, 1 if groups is None else groups.size)


def add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """None stands for 0."""
    return a if b is None else b if a is None else a + b


def detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value
