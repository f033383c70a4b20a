"""Cross-entropy over classes and over groups, and class weights for it."""

import math
from typing import Any

from . import _arguments
from ._arguments import (
    CLASS_AXIS,
    UNSET,
    as_ids,
    axis_or_dim,
    backend_of,
    check_magnitude,
    choice,
    fx_leaf,
    memory_position,
    one_axis,
)
from ._groups import as_partition, without_many_empty_groups
from ._types import Array, Backend, LossOptions

LOSS_REDUCTIONS = ("mean", "sum", "none")
_PLAIN = LossOptions()


@fx_leaf
def cross_entropy(
    logits: Any,
    target: Any,
    weight: Any = None,
    *,
    axis: int | None = CLASS_AXIS,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    sample_weight: Any = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    return_grad: bool = False,
    dim: int | None = UNSET,
) -> Any:
    """Returns `-sum(weight * target * log_softmax(logits))` for each row, reduced over the rows.

    Args:
        logits: `(classes,)`, `(rows, classes)` or `(batch, classes, ...)`. A DTensor may be sharded on any axes.
        target: Class ids, shaped like `logits` without the class axis, or probabilities, shaped like `logits`.
        weight: `(classes,)`: the weight of each class.
        axis: The class axis: 1 by default, or 0 for 1-D logits. `dim` is another name for it.
        ignore_index: A class id whose rows get loss 0 and gradient 0.
        reduction: "none", "sum" or "mean". The mean divides by the sum of the targets' weights for class ids, and
            by the number of rows for probabilities. A mean over nothing is 0.
        label_smoothing: The share of each target that is spread evenly over all classes.
        sample_weight: One number per row, which scales its loss and its share of the mean's denominator.
        temperature: A positive number that divides the logits.
        softcap: Replaces each finite logit `z`, after the temperature, by `softcap * tanh(z / softcap)`.
        z_loss: Adds `z_loss * logsumexp(logits) ** 2` to each row, weighted like its share of the denominator.
        return_grad: Also return the gradient of the summed result with respect to `logits`, with no autograd.

    Returns:
        The loss, in float32 for half-precision logits, or `(loss, gradient)`.

    Example:
        >>> loss, gradient = cross_entropy([[0.0, 0.0]], [1], return_grad=True)
        >>> print(round(loss, 4), gradient)
        0.6931 [[ 0.5 -0.5]]
    """
    backend = backend_of(logits)
    is_sharded = backend.is_sharded(logits)
    if not is_sharded:
        logits = backend.as_float(backend.as_data(logits, "logits"))
    axis = axis_or_dim(axis, dim)
    axis = one_axis(min(logits.ndim - 1, 1) if axis is None else axis, logits.ndim)
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    options = loss_options(ignore_index, label_smoothing, temperature, softcap, z_loss)
    if is_sharded:
        from ._distributed import sharded_cross_entropy

        return sharded_cross_entropy(logits, (target, weight, sample_weight), axis, reduction, options, return_grad)
    check_option_sizes(options, logits.dtype)
    target, weight, sample_weight = loss_companions(
        backend, logits, logits.shape, axis, target, weight, sample_weight, is_mean=reduction == "mean"
    )
    position = memory_position(backend, logits, axis)
    if position != axis:
        logits = backend.moveaxis(logits, axis, position)
        if target.ndim == logits.ndim:
            target = backend.moveaxis(target, axis, position)
    arguments = (logits, target, weight, sample_weight, None, position, reduction, options)
    if not return_grad:
        return backend.unbox(backend.cross_entropy(*arguments))
    loss, gradient = backend.cross_entropy_with_grad(*arguments)
    return backend.unbox(loss), backend.moveaxis(gradient, position, axis)


@fx_leaf
def group_cross_entropy(
    scores: Any,
    target: Any,
    groups: Any,
    *,
    size: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
) -> Any:
    """Returns `-sum(target * log_softmax(scores))` for each group: the loss of conditional logit and of ranking.

    Args:
        scores: `(rows,)`: the score of each alternative.
        target: `(rows,)`: booleans, 0 and 1, or soft weights.
        groups: The choice set of each row, as a 1-D index or a `Groups`.
        size: The number of groups. By default, the largest index plus one.
        sample_weight: `(size,)`: scales a group's loss and its share of the mean's denominator.
        reduction: "none", "sum" or "mean". A group with no target mass adds nothing and is not counted.
        return_grad: Also return the gradient of the summed result with respect to `scores`, with no autograd.

    Example:
        >>> group_cross_entropy([1.0, 1.0, 4.0], [True, False, True], [0, 0, 1], reduction="none")
        array([0.69314718, 0.        ])
    """
    backend = backend_of(scores)
    scores = backend.as_float(backend.as_data(scores, "scores"))
    target = backend.as_companion(target, scores, "target")
    if scores.ndim != 1 or target.shape != scores.shape:
        raise ValueError(
            f"scores has shape {tuple(scores.shape)} and target has shape {tuple(target.shape)}, "
            "but both must be 1-D, with one entry per row."
        )
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    if backend.kind(target) == "i":
        target = backend.checked_counts(target, False)
    partition = as_partition(backend, groups, size, scores, scores.shape[0])
    if sample_weight is None and reduction != "none":
        partition = without_many_empty_groups(backend, partition)
    is_mean = reduction == "mean"
    sample_weight = _weights(backend, sample_weight, scores, (partition.size,), "sample_weight", "group", is_mean)
    arguments = (scores, target, None, sample_weight, partition, 0, reduction, _PLAIN)
    if not return_grad:
        return backend.unbox(backend.cross_entropy(*arguments))
    loss, gradient = backend.cross_entropy_with_grad(*arguments)
    return backend.unbox(loss), gradient


@fx_leaf
def balanced_weights(labels: Any, num_classes: int | None = None) -> Array:
    """Returns `n / (classes present * count)` for each class, and 0 for an absent class.

    Args:
        labels: `n` class ids, of any shape.
        num_classes: The length of the result. By default, the largest label plus one.

    Example:
        >>> balanced_weights([0, 0, 0, 2])
        array([0.66666667, 0.        , 2.        ])
    """
    backend = backend_of(labels)
    labels = as_ids(backend, backend.as_data(labels, "labels"), "labels", "iub").reshape(-1)
    size = None if num_classes is None else _arguments.count(num_classes, "num_classes")
    counts = backend.astype(backend.counts_of(backend.partition(labels, size, "labels")), backend.widest_float(labels))
    present = counts.clip(max=1)
    return backend.astype(present * labels.shape[0] / (present.sum() * counts).clip(min=1), backend.default_float())


def loss_options(ignore_index: Any, label_smoothing: Any, temperature: Any, softcap: Any, z_loss: Any) -> LossOptions:
    are_plain = type(ignore_index) is int and type(label_smoothing) is type(temperature) is type(z_loss) is float
    if are_plain and softcap is None and (ignore_index, label_smoothing, temperature, z_loss) == (-100, 0, 1, 0):
        return _PLAIN
    z_loss = _arguments.number(z_loss, "z_loss")
    if not 0 <= z_loss < math.inf:
        raise ValueError(f"z_loss is {z_loss}, but it must be finite and 0 or more.")
    ignore_index = _arguments.integer(ignore_index, "ignore_index")
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}, but it must fit in int64.")
    return LossOptions(
        ignore_index,
        _arguments.fraction(label_smoothing, "label_smoothing"),
        1 / _arguments.positive(temperature, "temperature"),
        0.0 if softcap is None else _arguments.positive(softcap, "softcap"),
        z_loss,
    )


def check_option_sizes(options: LossOptions, dtype: Any) -> None:
    if options is _PLAIN:
        return
    check_magnitude(1 / options.scale, "temperature", dtype)
    check_magnitude(max(options.z_loss, 1), "z_loss", dtype)
    if options.softcap:
        check_magnitude(options.softcap, "softcap", dtype)
        check_magnitude(options.softcap / options.scale, "softcap * temperature", dtype)


def loss_companions(
    backend: Backend,
    like: Array,
    shape: tuple[int, ...],
    axis: int,
    target: Any,
    weight: Any,
    sample_weight: Any,
    *,
    is_mean: bool = False,
) -> tuple[Array, Array, Array]:
    """Returns the target and both weights for logits of `shape`, which have the kind, dtype and device of `like`."""
    target = backend.as_companion(target, like, "target")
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
    return (
        target,
        _weights(backend, weight, like, (shape[axis],), "weight", "class", is_mean and has_ids),
        _weights(backend, sample_weight, like, rows, "sample_weight", "row", is_mean),
    )


def _one_hot(backend: Backend, target: Array, classes: int) -> Array:
    if classes == 1:
        raise ValueError(
            f"target holds integers in the logits' shape {tuple(target.shape)}, which has one class, so the loss would "
            "always be 0. For two classes, give two logits for each row and class ids, or use a binary cross-entropy."
        )
    return target if backend.kind(target) == "b" else backend.checked_counts(target, True)


def _weights(
    backend: Backend, weights: Any, like: Array, shape: tuple[int, ...], name: str, unit: str, is_relative: bool
) -> Array:
    """With `is_relative`, the weights also divide the loss, so that only their ratios matter."""
    if weights is None:
        return None
    weights = backend.as_companion(weights, like, name)
    if weights.shape != shape:
        raise ValueError(f"{name} has shape {tuple(weights.shape)}, but it needs shape {shape}: one entry per {unit}.")
    if is_relative and backend.kind(weights) == "f":
        weights = backend.near_one(weights)
    return backend.astype(weights, backend.float64 if like.itemsize == 8 else backend.float32)
