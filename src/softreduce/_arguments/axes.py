"""Prepares data and masks for the functions that run along one axis, several or all."""

import math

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


def as_lines(
    backend: Backend[Data], x: Data, mask: Data | None, axes: tuple[int, ...]
) -> tuple[Data, Data | None, int]:
    """Returns `x` and `mask` with `axes` merged into one, and its position."""
    position = memory_position(backend, x, axes[0]) if len(axes) == 1 else min((*axes, x.ndim - len(axes)))
    if axes == (position,):
        return x, mask, position
    places = tuple(range(position, position + len(axes)))
    x = backend.moveaxis(backend.as_data(x, "the data"), axes, places)  # Merging may read it before any operation does.
    end = position + len(axes)
    shape = (*x.shape[:position], math.prod(x.shape[position:end]), *x.shape[end:])
    return x.reshape(shape), None if mask is None else backend.moveaxis(mask, axes, places).reshape(shape), position


def as_mask(backend: Backend[Data], where: ArrayLike, x: Data, *, takes_integers: bool = False) -> Data:
    """Returns `where` as booleans, in its own shape."""
    mask = backend.as_companion(where, x, "where")
    kind = backend.kind(mask)
    if kind == "b":
        return mask
    if takes_integers and (kind != "f" or 0 in mask.shape):  # An empty list has no values to tell NumPy its dtype.
        return mask != 0
    wanted = "booleans or integers" if takes_integers else "booleans"
    raise TypeError(f"where has dtype {mask.dtype}, but it must hold {wanted}. Pass a comparison, as in mask != 0.")


def broadcast_mask(backend: Backend[Data], mask: Data, x: Data, name: str, remedy: str = "") -> Data:
    """Returns the mask in the shape of `x`, which errors call `name`."""
    lengths = zip(reversed(mask.shape), reversed(x.shape), strict=False)
    if mask.ndim > x.ndim or any(given != 1 and given != wanted for given, wanted in lengths):
        raise ValueError(
            f"where has shape {tuple(mask.shape)}, but it must broadcast to "
            f"the shape {tuple(x.shape)} of {name}{remedy}."
        )
    return mask if not backend.is_exported() and mask.shape == x.shape else backend.broadcast_to(mask, x.shape)
