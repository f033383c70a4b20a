"""How tensors and scalars reach a kernel, and how it reads and writes them."""

import struct
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .._shapes import merge_axes


class View(NamedTuple):
    """Data as `(leading, batch, length, inner)`, where `inner` is contiguous."""

    data: Tensor
    batch: int
    leading_stride: int
    batch_stride: int
    stride: int


def view_of(x: Tensor | None, axis: int) -> Any:
    if x is None:
        return None
    axes, inner = merge_axes(x.shape[:axis], x.stride()), merge_axes(x.shape[axis + 1 :], x.stride()[axis + 1 :])
    if x.numel() and (len(axes) > 2 or len(inner) > 1 or (inner[0][0] > 1 and inner[0][1] != 1)):
        return view_of(x.contiguous(), axis)
    if len(axes) == 1:  # A batch of 1 is compiled in, which spares a division.
        return View(x, 1, axes[0][1], 0, x.stride(axis))
    return View(x, axes[0][0], axes[1][1], axes[0][1], x.stride(axis))


def dense(x: Tensor | None) -> Any:
    return None if x is None else x.contiguous()


def bits(value: float) -> int:
    """Triton would round a float argument to float32."""
    return struct.unpack("q", struct.pack("d", value))[0]


@triton.jit
def scalar(bits, like):
    return tl.full((), bits, tl.int64).to(tl.float64, bitcast=True).to(like.dtype)


@triton.jit
def fetch(pointers, valid):
    """Loads half precision as float32, with 0 where not valid."""
    value = tl.load(pointers, valid)
    if value.dtype.is_fp16() or value.dtype.is_bf16():
        value = value.to(tl.float32)
    return tl.where(valid, value, tl.zeros_like(value))


@triton.jit
def put(pointers, value, valid):
    if pointers.dtype.element_ty.is_fp16() or pointers.dtype.element_ty.is_bf16():
        value = value.to(tl.float32)
    tl.store(pointers, value.to(pointers.dtype.element_ty), valid)


@triton.jit
def read(view, place):
    line = place.outer // view.batch * view.leading_stride + place.outer % view.batch * view.batch_stride
    return fetch(view.data + line + place.row * view.stride + place.column, place.valid)


@triton.jit
def per_line(table, place):
    return fetch(table + place.home, place.at_home)


@triton.jit
def total(x):
    return tl.sum(x, 2, keep_dims=True)


@triton.jit
def add(state, arguments):
    sums = ()
    for k in tl.static_range(len(state)):
        sums = sums + (total(state[k]),)
    return sums


@triton.jit
def itself(values, place, arguments):
    return values
