"""Softmax, log-softmax and logsumexp along whole axes."""

import math
from typing import Any

from ._arguments import (
    LAST_AXIS,
    UNSET,
    axis_or_dim,
    backend_of,
    fx_leaf,
    inverse_temperature,
    memory_position,
    one_axis,
    softmax_axes,
)
from ._types import Array, Backend

Axes = int | tuple[int, ...] | None


@fx_leaf
def softmax(
    x: Any, axis: Axes = LAST_AXIS, *, temperature: float = 1.0, where: Any = None, out: Any = None, dim: Axes = UNSET
) -> Array:
    """Returns `exp(x / temperature) / sum(exp(x / temperature))` along `axis`.

    Args:
        x: Logits of any shape. A logit of -inf gets probability 0, even if its whole row is -inf.
        axis: An axis, a tuple of axes, or None for all of them. `dim` is another name for it.
        temperature: A positive number that divides the logits.
        where: Booleans that broadcast to `x`. False counts as a logit of -inf.
        out: Where to write the result, of its shape and dtype. It may be `x`.

    Example:
        >>> softmax([1.0, 1.0, 5.0], where=[True, True, False])
        array([0.5, 0.5, 0. ])
    """
    return _normalise(x, softmax_axes(axis, dim), temperature, where, out, False)


@fx_leaf
def log_softmax(
    x: Any, axis: Axes = LAST_AXIS, *, temperature: float = 1.0, where: Any = None, out: Any = None, dim: Axes = UNSET
) -> Array:
    """Returns the logarithm of `softmax`, to full relative accuracy even where it is nearly 0.

    Takes the arguments of `softmax`.

    Example:
        >>> log_softmax([50.0, 0.0])
        array([-1.92874985e-22, -5.00000000e+01])
    """
    return _normalise(x, softmax_axes(axis, dim), temperature, where, out, True)


@fx_leaf
def logsumexp(x: Any, axis: Axes = LAST_AXIS, *, keepdims: bool = False, where: Any = None, dim: Axes = UNSET) -> Array:
    """Returns `log(sum(exp(x)))` along `axis`, without overflow.

    Args:
        x: Values of any shape.
        axis: An axis, a tuple of axes, or None for all of them. `dim` is another name for it.
        keepdims: Whether the reduced axes stay, with length 1.
        where: Booleans that broadcast to `x`. False leaves a value out.

    Example:
        >>> logsumexp([[1000.0, 1000.0]])
        array([1000.69314718])
    """
    backend = backend_of(x)
    x = backend.as_float(backend.as_data(x, "x"))
    axes = _axes(axis_or_dim(axis, dim), x.ndim)
    rows, mask, position = _as_rows(backend, x, _mask(backend, where, x), axes)
    result = backend.logsumexp(rows, mask, None, position)
    if keepdims:
        return backend.unbox(result.reshape([1 if k in axes else length for k, length in enumerate(x.shape)]))
    return backend.unbox(result.squeeze(position))


def _normalise(x: Any, axis: Any, temperature: Any, where: Any, out: Any, log: bool) -> Array:
    backend = backend_of(x)
    x = backend.as_float(backend.as_data(x, "x"))
    scale = inverse_temperature(temperature, x.dtype)
    axes = _axes(axis, x.ndim)
    rows, mask, position = _as_rows(backend, x, _mask(backend, where, x), axes)
    if out is not None:
        _check_out(backend, out, x)
        if len(axes) == 1:
            backend.softmax_into(backend.moveaxis(out, axes[0], position), rows, mask, position, scale, log)
            return out
    result = backend.softmax(rows, mask, None, position, scale, log)
    if rows is not x:
        places = tuple(range(position, position + len(axes)))
        result = backend.moveaxis(result.reshape(backend.moveaxis(x, axes, places).shape), places, axes)
    if out is None:
        return backend.unbox(result)
    backend.assign(out, result)
    return out


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if not isinstance(axis, tuple):
        return (one_axis(axis, ndim),)
    axes = tuple(sorted({one_axis(each, ndim) for each in axis}))
    if len(axes) != len(axis):
        raise ValueError(f"axis is {axis}, which names an axis twice. Name each once.")
    return axes


def _as_rows(backend: Backend, x: Array, mask: Array, axes: tuple[int, ...]) -> tuple[Array, Array, int]:
    """Returns `x` and `mask` with `axes` merged into one, and its position."""
    position = memory_position(backend, x, axes[0]) if len(axes) == 1 else min((*axes, x.ndim - len(axes)))
    if axes == (position,):
        return x, mask, position
    places = tuple(range(position, position + len(axes)))
    x = backend.moveaxis(x, axes, places)
    end = position + len(axes)
    shape = (*x.shape[:position], math.prod(x.shape[position:end]), *x.shape[end:])
    return x.reshape(shape), None if mask is None else backend.moveaxis(mask, axes, places).reshape(shape), position


def _mask(backend: Backend, where: Any, x: Array) -> Array:
    if where is None:
        return None
    mask = backend.as_companion(where, x, "where")
    if backend.kind(mask) != "b":
        raise TypeError(f"where has dtype {mask.dtype}, but it must hold booleans. Pass a comparison, as in mask != 0.")
    lengths = zip(reversed(mask.shape), reversed(x.shape), strict=False)
    if mask.ndim > x.ndim or any(own != 1 and own != wanted for own, wanted in lengths):
        raise ValueError(f"where has shape {tuple(mask.shape)}, but it must broadcast to x's shape {tuple(x.shape)}.")
    return mask if not backend.is_exported() and mask.shape == x.shape else backend.broadcast_to(mask, x.shape)


def _check_out(backend: Backend, out: Any, x: Array) -> None:
    backend.check_out(out, x)
    if out.shape != x.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but it must have x's shape {tuple(x.shape)}.")
    if out.dtype != x.dtype and not (backend.device(x) is None and out.dtype.newbyteorder("=") == x.dtype):
        raise TypeError(f"out has dtype {out.dtype}, but it must have the result's dtype {x.dtype}.")
