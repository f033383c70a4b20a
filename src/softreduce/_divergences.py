"""Divergences between two softmaxes."""

from ._arguments import LAST_AXIS, UNSET, axis_or_dim, backend_of, fraction, fx_leaf, inverse_temperature, same_floats
from ._arguments.axes import Axes, as_lines, broadcast_pair, mask_like, sorted_axes
from ._types import ArrayLike


@fx_leaf
def kl_divergence(
    logits: ArrayLike,
    other: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    dim: Axes = UNSET,
) -> ArrayLike:
    """Returns `sum(p * log(p / q))` along `axis`, in nats, with `p = softmax(logits)` and `q = softmax(other)`.

    It is exactly 0 for equal logits, and never negative. Both arguments get gradients. To distil a model, pass the
    teacher's logits first.

    Args:
        logits: Logits of any shape. A class with `p = 0` adds 0.
        other: Logits with as many classes. Their other axes broadcast. A class with only `q = 0` gives inf.
        axis: An axis, a tuple of axes, or None for all of them. `dim` is another name for it.
        temperature: A positive number that divides both. The result is not multiplied by its square.
        where: Booleans or integers that broadcast to the logits. False or 0 leaves a class out of both.

    Example:
        >>> kl_divergence([[0.0, 0.0], [1.0, 2.0]], [1.0, 2.0])
        array([0.12011451, 0.        ])
    """
    return _divergence(logits, other, axis_or_dim(axis, dim), temperature, where, beta=None)


@fx_leaf
def js_divergence(
    logits: ArrayLike,
    other: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    beta: float = 0.5,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    dim: Axes = UNSET,
) -> ArrayLike:
    """Returns the Jensen-Shannon divergence `beta * KL(p, m) + (1 - beta) * KL(q, m)` along `axis`, in nats.

    The mixture is `m = beta * p + (1 - beta) * q`. The other arguments are those of `kl_divergence`.

    Args:
        beta: The share of `p`, from 0 to 1. At either end the result is 0, and does not turn into a KL divergence.

    Example:
        >>> js_divergence([[99.0, 0.0]], [[0.0, 99.0]])
        array([0.69314718])
    """
    return _divergence(logits, other, axis_or_dim(axis, dim), temperature, where, fraction(beta, "beta"))


def _divergence(
    x: ArrayLike, y: ArrayLike, axis: Axes, temperature: float, where: ArrayLike | None, beta: float | None
) -> ArrayLike:
    backend = backend_of(x)
    x, y = same_floats(backend, logits=x, other=y)
    axes = sorted_axes(axis, count := max(x.ndim, y.ndim))
    if any(count - at > min(x.ndim, y.ndim) or x.shape[at - count] != y.shape[at - count] for at in axes):
        raise ValueError(
            f"logits has shape {tuple(x.shape)} and other has shape {tuple(y.shape)}, but both need the same classes "
            f"along axis {axis}. If one vocabulary is padded, slice it to the other's length."
        )
    x, y = broadcast_pair(backend, logits=x, other=y)
    scale = inverse_temperature(temperature, x.dtype)
    position, x, y, mask = as_lines(backend, axes, x, y, mask_like(backend, where, x, "logits"))
    if beta is None:
        result = backend.divergence(x, y, mask, position, scale, 0.0)
    elif beta in (0, 1):
        result = backend.divergence(x, y, mask, position, scale, 0.5) * 0
    else:  # The second takes the smaller share.
        result = backend.divergence(*((x, y) if beta >= 0.5 else (y, x)), mask, position, scale, min(beta, 1 - beta))
    return backend.unbox(result.squeeze(position))
