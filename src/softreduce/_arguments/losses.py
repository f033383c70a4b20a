"""Checks of the options, targets and weights that all the losses share."""

import math

from .._backends import Backend
from .._types import ArrayLike, Data, DType, LossOptions
from . import check_magnitude, fraction, integer, number, positive

LOSS_REDUCTIONS = ("mean", "sum", "none")
PLAIN_OPTIONS = LossOptions()


def loss_options(
    ignore_index: int, label_smoothing: float, temperature: float, softcap: float | None, z_loss: float
) -> LossOptions:
    are_plain = type(ignore_index) is int and type(label_smoothing) is type(temperature) is type(z_loss) is float
    if are_plain and softcap is None and (ignore_index, label_smoothing, temperature, z_loss) == (-100, 0, 1, 0):
        return PLAIN_OPTIONS
    z_loss = number(z_loss, "z_loss")
    if not 0 <= z_loss < math.inf:
        raise ValueError(f"z_loss is {z_loss}, but it must be finite and 0 or more.")
    ignore_index = integer(ignore_index, "ignore_index")
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}, but it must fit in int64.")
    return LossOptions(
        ignore_index,
        fraction(label_smoothing, "label_smoothing"),
        1 / positive(temperature, "temperature"),
        0.0 if softcap is None else positive(softcap, "softcap"),
        z_loss,
    )


def check_option_sizes(options: LossOptions, dtype: DType) -> None:
    if options is PLAIN_OPTIONS:
        return
    check_magnitude(1 / options.scale, "temperature", dtype)
    check_magnitude(max(options.z_loss, 1), "z_loss", dtype)
    if options.softcap:
        check_magnitude(options.softcap, "softcap", dtype)
        check_magnitude(options.softcap / options.scale, "softcap * temperature", dtype)


def loss_companions(
    backend: Backend[Data],
    like: Data,
    shape: tuple[int, ...],
    axis: int,
    target: ArrayLike,
    weight: ArrayLike | None,
    sample_weight: ArrayLike | None,
    *,
    is_mean: bool = False,
) -> tuple[Data, Data | None, Data | None]:
    """Returns the target and both weights for logits of `shape`, which have the kind, dtype and device of `like`."""
    target = backend.as_index(target, like, "target")
    shape = tuple(shape)
    rows = shape[:axis] + shape[axis + 1 :]
    has_ids = target.ndim == len(rows) and target.shape == rows
    if has_ids:
        if backend.kind(target) == "f" and 0 not in rows:
            raise TypeError(
                f"target has the shape {rows} of class ids, but dtype {target.dtype}. Cast it to integers, "
                f"or pass probabilities of shape {shape}."
            )
        target = backend.as_ids(target, "target")
    elif target.shape != shape:
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but logits of shape {shape} with classes along axis {axis} "
            f"need class ids of shape {rows} or probabilities of shape {shape}. Reshape it, or pass axis=."
        )
    elif backend.kind(target) != "f":
        target = _one_hot(backend, target, shape[axis])
    if weight is None and sample_weight is None:
        return target, None, None
    return (
        target,
        as_weights(backend, weight, like, (shape[axis],), "weight", "class", is_relative=is_mean and has_ids),
        as_weights(backend, sample_weight, like, rows, "sample_weight", "row", is_relative=is_mean),
    )


def _one_hot(backend: Backend[Data], target: Data, classes: int) -> Data:
    if classes == 1:
        raise ValueError(
            f"target holds integers in the logits' shape {tuple(target.shape)}, which has one class, so the loss would "
            "always be 0. For two classes, give two logits for each row and class ids, or use a binary cross-entropy."
        )
    if backend.kind(target) == "b":
        return target
    return backend.checked_counts(backend.as_data(target, "target"), is_one_hot=True)


def as_weights(
    backend: Backend[Data],
    weights: ArrayLike | None,
    like: Data,
    shape: tuple[int, ...],
    name: str,
    unit: str,
    *,
    is_relative: bool,
) -> Data | None:
    """With `is_relative`, the weights also divide the loss, so that only their ratios matter."""
    if weights is None:
        return None
    weights = backend.as_companion(weights, like, name)
    if weights.shape != shape:
        raise ValueError(f"{name} has shape {tuple(weights.shape)}, but it needs shape {shape}: one entry per {unit}.")
    if is_relative and backend.kind(weights) == "f":
        weights = backend.near_one(weights)
    return backend.astype(weights, backend.float64 if like.itemsize == 8 else backend.float32)


def checked_projection(
    backend: Backend[Data], hidden: ArrayLike, linear_weight: ArrayLike, linear_bias: ArrayLike | None
) -> tuple[Data, Data, Data | None]:
    hidden = backend.as_float(backend.as_data(hidden, "hidden"))
    weight = backend.as_companion(linear_weight, hidden, "linear_weight")
    if weight.ndim != 2 or hidden.ndim == 0 or hidden.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"hidden has shape {tuple(hidden.shape)} and linear_weight has shape {tuple(weight.shape)}, but they "
            "must be (..., features) and (classes, features). Transpose the weight, or reshape hidden."
        )
    if backend.kind(weight) != "f" or not hasattr(linear_weight, "dtype"):
        weight = backend.astype(weight, hidden.dtype)
    if linear_bias is None:
        return hidden, weight, None
    bias = backend.as_companion(linear_bias, hidden, "linear_bias")
    if bias.shape != weight.shape[:1]:
        raise ValueError(
            f"linear_bias has shape {tuple(bias.shape)}, but it needs ({weight.shape[0]},): one per class."
        )
    return hidden, weight, bias if backend.kind(bias) == "f" else backend.astype(bias, weight.dtype)
