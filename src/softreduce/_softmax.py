"""Softmax, log-softmax and logsumexp along whole axes."""

from ._arguments import (
    LAST_AXIS,
    UNSET,
    axis_or_dim,
    backend_of,
    fx_leaf,
    inverse_temperature,
    softmax_axes,
)
from ._arguments.axes import Axes, as_lines, as_mask, broadcast_mask, sorted_axes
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
    dim: Axes = UNSET,
) -> ArrayLike:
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
    return _normalise(x, softmax_axes(axis, dim), temperature, where, out, log=False)


@fx_leaf
def log_softmax(
    x: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    out: ArrayLike | None = None,
    dim: Axes = UNSET,
) -> ArrayLike:
    """Returns the logarithm of `softmax`, to full relative accuracy even where it is nearly 0.

    Takes the arguments of `softmax`.

    Example:
        >>> log_softmax([50.0, 0.0])
        array([-1.92874985e-22, -5.00000000e+01])
    """
    return _normalise(x, softmax_axes(axis, dim), temperature, where, out, log=True)


@fx_leaf
def logsumexp(
    x: ArrayLike, axis: Axes = LAST_AXIS, *, keepdims: bool = False, where: ArrayLike | None = None, dim: Axes = UNSET
) -> ArrayLike:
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
    x = backend.as_float(backend.as_data(x, "x", is_operand=True))
    axes = sorted_axes(axis_or_dim(axis, dim), x.ndim)
    lines, mask, position = as_lines(backend, x, _mask(backend, where, x), axes)
    result = backend.logsumexp(lines, position, mask=mask)
    if keepdims:
        return backend.unbox(result.reshape([1 if k in axes else length for k, length in enumerate(x.shape)]))
    return backend.unbox(result.squeeze(position))


def _normalise(
    x: ArrayLike, axis: Axes, temperature: float, where: ArrayLike | None, out: ArrayLike | None, log: bool
) -> Array:
    backend = backend_of(x)
    x = backend.as_float(backend.as_data(x, "x", is_operand=True))
    scale = inverse_temperature(temperature, x.dtype)
    axes = sorted_axes(axis, x.ndim)
    lines, mask, position = as_lines(backend, x, _mask(backend, where, x), axes)
    if out is not None:
        _check_out(backend, out, x)
        if len(axes) == 1:
            backend.softmax_into(
                backend.moveaxis(out, axes[0], position), lines, position, mask=mask, scale=scale, log=log
            )
            return out
    result = backend.softmax(lines, position, mask=mask, scale=scale, log=log)
    if lines is not x:
        places = tuple(range(position, position + len(axes)))
        result = backend.moveaxis(result.reshape(backend.moveaxis(x, axes, places).shape), places, axes)
    if out is None:
        return backend.unbox(result)
    backend.assign(out, result)
    return out


def _mask(backend: Backend[Array], where: ArrayLike | None, x: Array) -> Array | None:
    return None if where is None else broadcast_mask(backend, as_mask(backend, where, x), x, "x")


def _check_out(backend: Backend[Array], out: ArrayLike, x: Array) -> None:
    backend.check_out(out, x)
    if out.shape != x.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but it must have x's shape {tuple(x.shape)}.")
    if out.dtype != x.dtype and not (backend.device(x) is None and out.dtype.newbyteorder("=") == x.dtype):
        raise TypeError(f"out has dtype {out.dtype}, but it must have the result's dtype {x.dtype}.")
