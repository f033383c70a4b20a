"""Prepares data and masks for the functions that run along one axis, several or all."""

import math
from typing import Any

from .._backends import Backend
from .._types import ArrayLike, Data
from . import memory_position, one_axis

Axes = int | tuple[int, ...] | None


def sorted_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if not isinstance(axis, tuple):
        return (one_axis(axis, ndim),)
    axes = tuple(sorted({one_axis(each, ndim) for each in axis}))
    if len(axes) != len(axis):
        raise ValueError(f"axis is {axis}, which names an axis twice. Name each once.")
    return axes


def as_lines(backend: Backend[Data], axes: tuple[int, ...], x: Data, *companions: Data | None) -> tuple[Any, ...]:
    """Merges `axes` into one. Returns its position, and then `x` and its companions, which have the same shape."""
    position = memory_position(backend, x, axes[0]) if len(axes) == 1 else min((*axes, x.ndim - len(axes)))
    if axes == (position,):
        return position, x, *companions
    if len(axes) == 1:
        return position, *[
            None if each is None else backend.moveaxis(each, axes[0], position) for each in (x, *companions)
        ]
    places = tuple(range(position, position + len(axes)))
    x = backend.moveaxis(backend.as_data(x, "the data"), axes, places)  # Merging may read it before any operation does.
    end = position + len(axes)
    shape = (*x.shape[:position], math.prod(x.shape[position:end]), *x.shape[end:])
    merged = [None if each is None else backend.moveaxis(each, axes, places).reshape(shape) for each in companions]
    return position, x.reshape(shape), *merged


def as_mask(backend: Backend[Data], where: ArrayLike, x: Data) -> Data:
    """Returns `where` as booleans, in its own shape."""
    mask = backend.as_companion(where, x, "where")
    kind = backend.kind(mask)
    if kind == "f" and 0 not in mask.shape:  # An empty list has no values to tell NumPy its dtype.
        raise TypeError(
            f"where has dtype {mask.dtype}, but it must hold booleans or integers. Pass a comparison, as in mask != 0."
        )
    return mask if kind == "b" else mask != 0


def mask_like(backend: Backend[Data], where: ArrayLike | None, x: Data, name: str) -> Data | None:
    """Returns `where` in the shape of `x`, which errors call `name`."""
    return None if where is None else broadcast_like(backend, as_mask(backend, where, x), "where", x, name)


def broadcast_like(
    backend: Backend[Data], given: Data, label: str, x: Data, name: str, rows_along: int | None = None
) -> Data:
    """Returns an argument in the shape of `x`. Errors call the two `label` and `name`."""
    if given.ndim > x.ndim or any(
        given.shape[at] != 1 and given.shape[at] != x.shape[at] for at in range(-given.ndim, 0)
    ):
        remedy = "" if rows_along is None else f", or have one entry for each row along axis {rows_along}"
        raise ValueError(
            f"{label} has shape {tuple(given.shape)}, but it must broadcast to "
            f"the shape {tuple(x.shape)} of {name}{remedy}."
        )
    return given if not backend.is_exported() and given.shape == x.shape else backend.broadcast_to(given, x.shape)


def lined_up(given: Data, x: Data, axis: int) -> Data:
    """A 1-D argument that is as long as `axis` has one entry for each row along it. Any other simply broadcasts."""
    if given.ndim == 1 and x.ndim > axis + 1 and given.shape[0] == x.shape[axis]:
        return given.reshape(given.shape[0], *[1] * (x.ndim - 1 - axis))
    return given


def for_rows_or_elements(backend: Backend[Data], given: Data, label: str, x: Data, name: str, axis: int) -> Data:
    return broadcast_like(backend, lined_up(given, x, axis), label, x, name, rows_along=axis)


def broadcast_pair(backend: Backend[Data], **named: Data) -> tuple[Data, Data]:
    """Returns two arguments in their common shape."""
    (first_name, first), (second_name, second) = named.items()
    if not backend.is_exported() and first.shape == second.shape:
        return first, second
    count = max(first.ndim, second.ndim)
    pairs = list(zip(*[(1,) * (count - each.ndim) + tuple(each.shape) for each in (first, second)], strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(
            f"{first_name} has shape {tuple(first.shape)} and {second_name} has shape {tuple(second.shape)}, "
            "but they must broadcast against each other."
        )
    shape = tuple(b if a == 1 else a for a, b in pairs)
    return backend.broadcast_to(first, shape), backend.broadcast_to(second, shape)


def with_a_row(backend: Backend[Data], x: Data, axis: int) -> Data:
    """Returns `x`, or in place of no rows a row of zeros, which can be read and then masked."""
    return x if backend.is_exported() or x.shape[axis] else backend.astype(x.sum(axis, keepdims=True), x.dtype)
