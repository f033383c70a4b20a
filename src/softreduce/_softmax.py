"""Softmax, log-softmax and logsumexp along whole axes."""

from typing import Any

from ._arguments import (
    LAST_AXIS,
    UNSET,
    as_factors,
    axis_or_dim,
    backend_of,
    fx_leaf,
    inverse_temperature,
    softmax_axes,
)
from ._arguments.axes import Axes, as_lines, broadcast_pair, mask_like, sorted_axes
from ._backends import Backend
from ._types import Array, ArrayLike


@fx_leaf
def softmax(
    x: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ArrayLike | None = None,
    dtype: Any = None,
    dim: Axes = UNSET,
) -> ArrayLike:
    """Returns `exp(x / temperature) / sum(exp(x / temperature))` along `axis`.

    Args:
        x: Logits of any shape. A logit of -inf gets probability 0, even if its whole row is -inf.
        axis: An axis, a tuple of axes, or None for all of them. `dim` is another name for it.
        temperature: A positive number that divides the logits.
        where: Booleans or integers that broadcast to `x`. False or 0 counts as a logit of -inf.
        out: Where to write the result, of its shape and dtype. It may be `x`.
        dtype: The float type of the result, if it is not that of `x`. No converted copy of float logits is made.

    Example:
        >>> softmax([1.0, 1.0, 5.0], where=[True, True, False])
        array([0.5, 0.5, 0. ])
    """
    return _normalise(x, softmax_axes(axis, dim), temperature, where, out, dtype, log=False)


@fx_leaf
def log_softmax(
    x: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ArrayLike | None = None,
    dtype: Any = None,
    dim: Axes = UNSET,
) -> ArrayLike:
    """Returns the logarithm of `softmax`, to full relative accuracy even where it is nearly 0.

    Takes the arguments of `softmax`.

    Example:
        >>> log_softmax([50.0, 0.0])
        array([-1.92874985e-22, -5.00000000e+01])
    """
    return _normalise(x, softmax_axes(axis, dim), temperature, where, out, dtype, log=True)


@fx_leaf
def logsumexp(
    x: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    return_sign: bool = False,
    dim: Axes = UNSET,
    keepdim: bool = False,
) -> Any:
    """Returns `log(sum(weight * exp(x)))` along `axis`, without overflow.

    Args:
        x: Values of any shape.
        axis: An axis, a tuple of axes, or None for all of them. `dim` is another name for it.
        keepdims: Whether the reduced axes stay, with length 1. `keepdim` is another name for it.
        where: Booleans or integers that broadcast to `x`. False or 0 leaves a value out.
        weight: SciPy's `b`: factors of any sign, which broadcast against `x`. A factor of 0 leaves a value out.
        return_sign: Return `(log(abs(sum)), sign)`. Otherwise a negative sum gives NaN.

    Example:
        >>> logsumexp([[1000.0, 1000.0]])
        array([1000.69314718])
        >>> logsumexp([[0.0, 0.0]], weight=[1, -3], return_sign=True)
        (array([0.69314718]), array([-1.]))
    """
    backend = backend_of(x)
    x = backend.as_float(backend.as_data(x, "x", is_operand=True))
    if weight is not None or return_sign:
        weight = backend.filled(x, (), 1) if weight is None else backend.as_companion(weight, x, "weight")
        x, weight = broadcast_pair(backend, x=x, weight=as_factors(backend, weight, x))
    axes = sorted_axes(axis_or_dim(axis, dim), x.ndim)
    position, lines, mask, weight = as_lines(backend, axes, x, mask_like(backend, where, x, "x"), weight)

    def shaped(result: Array) -> Array:
        if keepdims or keepdim:
            return backend.unbox(result.reshape([1 if k in axes else length for k, length in enumerate(x.shape)]))
        return backend.unbox(result.squeeze(position))

    if weight is None:
        return shaped(backend.logsumexp(lines, position, mask=mask))
    result, sign = backend.weighted_logsumexp(lines, weight, mask, None, position, False, bool(return_sign))
    return (shaped(result), shaped(sign)) if return_sign else shaped(result)


def _normalise(
    x: ArrayLike, axis: Axes, temperature: float, where: ArrayLike | None, out: ArrayLike | None, dtype: Any, log: bool
) -> Array:
    backend = backend_of(x)
    x = backend.as_data(x, "x", is_operand=True)
    if dtype is not None:
        dtype = backend.float_type(dtype)
        x = backend.astype(x, backend.float64) if dtype.itemsize == 8 and backend.kind(x) != "f" else x
    x = backend.as_float(x)
    format = None if dtype is None or dtype == x.dtype else str(dtype).removeprefix("torch.")
    scale = inverse_temperature(temperature, x.dtype)
    axes = sorted_axes(axis, x.ndim)
    position, lines, mask = as_lines(backend, axes, x, mask_like(backend, where, x, "x"))
    if out is not None:
        _check_out(backend, out, x, x.dtype if dtype is None else dtype)
        if len(axes) == 1 and format is None:
            backend.softmax_into(
                backend.moveaxis(out, axes[0], position), lines, position, mask=mask, scale=scale, log=log
            )
            return out
    result = backend.softmax(lines, position, mask=mask, scale=scale, log=log, format=format)
    if lines is not x:
        places = tuple(range(position, position + len(axes)))
        result = backend.moveaxis(result.reshape(backend.moveaxis(x, axes, places).shape), places, axes)
    if out is None:
        return backend.unbox(result)
    backend.assign(out, result)
    return out


def _check_out(backend: Backend[Array], out: ArrayLike, x: Array, dtype: Any) -> None:
    backend.check_out(out, x)
    if out.shape != x.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but it must have x's shape {tuple(x.shape)}.")
    if out.dtype != dtype and not (backend.device(x) is None and out.dtype.newbyteorder("=") == dtype):
        raise TypeError(f"out has dtype {out.dtype}, but it must have the result's dtype {dtype}.")
