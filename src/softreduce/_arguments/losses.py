"""Checks of the options, targets and weights that all the losses share."""

import math

from .._backends import Backend
from .._types import ArrayLike, Data, DType, Linear, LossOptions
from . import as_factors, as_ids, check_magnitude, fraction, integer, number, positive

LOSS_REDUCTIONS = ("mean", "sum", "none")
PLAIN_OPTIONS = LossOptions()


def loss_options(
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    focal_gamma: float = 0.0,
) -> LossOptions:
    are_floats = type(label_smoothing) is type(temperature) is type(z_loss) is type(focal_gamma) is float
    is_plain = are_floats and type(ignore_index) is int and softcap is None
    if is_plain and (ignore_index, label_smoothing, temperature, z_loss, focal_gamma) == (-100, 0, 1, 0, 0):
        return PLAIN_OPTIONS
    ignore_index = integer(ignore_index, "ignore_index")
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}, but it must fit in int64.")
    return LossOptions(
        ignore_index,
        fraction(label_smoothing, "label_smoothing"),
        1 / positive(temperature, "temperature"),
        0.0 if softcap is None else positive(softcap, "softcap"),
        _not_negative(z_loss, "z_loss"),
        _not_negative(focal_gamma, "focal_gamma"),
    )


def _not_negative(value: float, name: str) -> float:
    value = number(value, name)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} is {value}, but it must be finite and 0 or more.")
    return value


def check_option_sizes(options: LossOptions, dtype: DType) -> None:
    if options is PLAIN_OPTIONS:
        return
    check_magnitude(1 / options.scale, "temperature", dtype)
    check_magnitude(max(options.z_loss, 1), "z_loss", dtype)
    if options.focal_gamma:
        check_magnitude(options.focal_gamma, "focal_gamma", dtype)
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
            "always be 0. For two classes, give two logits for each row and class ids, or use binary_cross_entropy."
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
    return as_factors(backend, weights, like)


def checked_projection(
    backend: Backend[Data],
    hidden: ArrayLike,
    linear_weight: ArrayLike,
    linear_bias: ArrayLike | None,
    names: tuple[str, str, str] = ("hidden", "linear_weight", "linear_bias"),
) -> Linear[Data]:
    hidden = backend.as_float(backend.as_data(hidden, names[0]))
    weight = backend.as_companion(linear_weight, hidden, names[1])
    if weight.ndim != 2 or hidden.ndim == 0 or hidden.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"{names[0]} has shape {tuple(hidden.shape)} and {names[1]} has shape {tuple(weight.shape)}, but they "
            f"must be (..., features) and (classes, features). Transpose the weight, or reshape {names[0]}."
        )
    if backend.kind(weight) != "f" or not hasattr(linear_weight, "dtype"):
        weight = backend.astype(weight, hidden.dtype)
    if linear_bias is None:
        return Linear(hidden, weight, None)
    bias = backend.as_companion(linear_bias, hidden, names[2])
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"{names[2]} has shape {tuple(bias.shape)}, but it needs ({weight.shape[0]},): one per class.")
    return Linear(hidden, weight, bias if backend.kind(bias) == "f" else backend.astype(bias, weight.dtype))


def wider_factor(linear: Linear[Data]) -> Data:
    """Returns the factor that has the dtype of the logits."""
    return linear.weight if linear.weight.itemsize > linear.hidden.itemsize else linear.hidden


def token_ids(backend: Backend[Data], target: ArrayLike, like: Data, rows: tuple[int, ...]) -> Data:
    ids = as_ids(backend, backend.as_companion(target, like, "target"), "target")
    if ids.shape != rows:
        raise ValueError(f"target has shape {tuple(ids.shape)}, but it needs shape {rows}: one class id per token.")
    return ids
