"""Integers and booleans as *ordinals*: int64 in the same order, which is the one integer type that the engines know."""

from .._backends import Backend
from .._types import Data
from . import number

_SIGN_BIT = -(2**63)  # Flipping it puts uint64 in the order of int64.


def as_ordinals(backend: Backend[Data], x: Data) -> Data:
    wide = backend.astype(x, backend.int64)
    return wide ^ _SIGN_BIT if x.dtype == backend.uint64 else wide


def from_ordinals(backend: Backend[Data], ordinals: Data, like: Data) -> Data:
    return backend.astype(ordinals ^ _SIGN_BIT if like.dtype == backend.uint64 else ordinals, like.dtype)


def ordinal_fill(backend: Backend[Data], x: Data, fill: float) -> int:
    kind = backend.kind(x)
    span = 2 if kind == "b" else 2 ** (8 * x.itemsize)
    lowest = -span // 2 if kind == "i" else 0
    if number(fill, "fill") % 1 != 0 or not lowest <= int(fill) < lowest + span:
        raise ValueError(f"fill is {fill}, which {x.dtype} cannot hold. Choose another fill, or cast x to a float.")
    return int(fill) + (_SIGN_BIT if x.dtype == backend.uint64 else 0)
