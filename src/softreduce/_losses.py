"""Cross-entropy over classes and over groups, and class weights for it."""

import math
from typing import Any

from ._arguments import (
    CLASS_AXIS,
    UNSET,
    as_factors,
    as_ids,
    axis_or_dim,
    backend_of,
    choice,
    count,
    fx_leaf,
    memory_position,
    one_axis,
)
from ._arguments.axes import lined_up
from ._arguments.losses import (
    LOSS_REDUCTIONS,
    PLAIN_OPTIONS,
    as_weights,
    check_option_sizes,
    loss_companions,
    loss_options,
)
from ._backends import Backend
from ._groups import GroupsLike, for_each_group, grouped_rows, without_many_empty_groups
from ._types import ArrayLike, Data, LossReduction


@fx_leaf
def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int | None = CLASS_AXIS,
    ignore_index: int = -100,
    reduction: LossReduction = "mean",
    label_smoothing: float = 0.0,
    sample_weight: ArrayLike | None = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    focal_gamma: float = 0.0,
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
        focal_gamma: Multiplies each class's term by `(1 - p) ** focal_gamma`, where `p` is its plain probability.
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
        logits = backend.as_float(backend.as_data(logits, "logits", is_operand=True))
    axis = axis_or_dim(axis, dim)
    axis = one_axis(min(logits.ndim - 1, 1) if axis is None else axis, logits.ndim)
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    options = loss_options(ignore_index, label_smoothing, temperature, softcap, z_loss, focal_gamma)
    if is_sharded:
        from ._sharded_losses import sharded_cross_entropy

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
    loss, gradient = backend.cross_entropy(
        logits,
        target,
        position,
        weight=weight,
        sample_weight=sample_weight,
        reduction=reduction,
        options=options,
        return_grad=return_grad,
    )
    loss = backend.unbox(loss)
    return loss if gradient is None else (loss, backend.moveaxis(gradient, position, axis))


@fx_leaf
def group_cross_entropy(
    scores: ArrayLike,
    target: ArrayLike,
    groups: GroupsLike,
    *,
    size: int | None = None,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: LossReduction = "mean",
    return_grad: bool = False,
) -> Any:
    """Returns `-sum(target * log_softmax(scores))` for each group: the loss of conditional logit and of ranking.

    Args:
        scores: `(rows, ...)`: the score of each alternative. Further axes, such as the draws of a mixed logit, give
            losses of their own, in the shape `(size, ...)`.
        target: `(rows,)`, or the shape of `scores`: booleans, 0 and 1, or soft weights.
        groups: The choice set of each row, as a 1-D index or a `Groups`.
        size: The number of groups. By default, the largest index plus one.
        where: Which alternatives are available, as in `group_softmax`. The score and the target of any other may hold
            anything.
        sample_weight: `(size,)` or `(size, ...)`: scales a group's loss and its share of the mean's denominator.
        reduction: "none", "sum" or "mean". A group with no target mass adds nothing and is not counted.
        return_grad: Also return the gradient of the summed result with respect to `scores`, with no autograd.

    Example:
        >>> group_cross_entropy([1.0, 1.0, 4.0], [True, False, True], [0, 0, 1], reduction="none")
        array([0.69314718, 0.        ])
    """
    backend = backend_of(scores)
    scores = backend.as_float(backend.as_data(scores, "scores", is_operand=True))
    target = backend.as_companion(target, scores, "target")
    if scores.ndim == 0 or (target.shape != scores.shape and target.shape != scores.shape[:1]):
        raise ValueError(
            f"scores has shape {tuple(scores.shape)} and target has shape {tuple(target.shape)}, "
            "but target needs one entry per row, or the shape of scores."
        )
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    partition, mask = grouped_rows(backend, groups, size, scores, 0, where, "scores")
    target = _target_of_groups(backend, lined_up(target, scores, 0), mask, scores)
    if sample_weight is not None:
        sample_weight = _weights_of_groups(backend, sample_weight, scores, partition.size, reduction)
    elif reduction != "none":
        partition = without_many_empty_groups(backend, partition)
    loss, gradient = backend.cross_entropy(
        scores,
        target,
        axis=0,
        sample_weight=sample_weight,
        groups=partition,
        reduction=reduction,
        options=PLAIN_OPTIONS,
        return_grad=return_grad,
    )
    loss = for_each_group(loss, groups, 0) if reduction == "none" else backend.unbox(loss)
    return (loss, gradient) if return_grad else loss


def _target_of_groups(backend: Backend[Data], target: Data, mask: Data | None, scores: Data) -> Data:
    """The target carries the mask, as -inf, so that the scores need no copy."""
    if backend.kind(target) == "i":
        target = backend.checked_counts(target if mask is None else backend.where(mask, target, 0), is_one_hot=False)
    if mask is not None:
        target = backend.where(mask, as_factors(backend, target, scores), -math.inf)
    return target if scores.ndim == 1 else backend.broadcast_to(target, scores.shape)


def _weights_of_groups(backend: Backend[Data], given: ArrayLike, scores: Data, size: int, reduction: str) -> Data:
    weights, shape = backend.as_companion(given, scores, "sample_weight"), (size, *scores.shape[1:])
    needed = shape if weights.ndim > 1 else shape[:1]
    checked = as_weights(backend, weights, scores, needed, "sample_weight", "group", is_relative=reduction == "mean")
    assert checked is not None
    return checked if needed == shape else backend.broadcast_to(checked.reshape(size, *[1] * (scores.ndim - 1)), shape)


@fx_leaf
def balanced_weights(
    labels: ArrayLike,
    num_classes: int | None = None,
    *,
    ignore_index: int = -100,
    sample_weight: ArrayLike | None = None,
) -> ArrayLike:
    """Returns `total / (classes present * count)` for each class, and 0 for an absent class.

    Args:
        labels: Class ids, of any shape.
        num_classes: The length of the result. By default, the largest label plus one.
        ignore_index: A label that is not counted, such as 255 for the void pixels of a segmentation.
        sample_weight: What each label counts for, in the shape of `labels`.

    Example:
        >>> balanced_weights([0, 0, 0, 2, 255], ignore_index=255)
        array([0.66666667, 0.        , 2.        ])
    """
    backend = backend_of(labels)
    labels = as_ids(backend, backend.as_data(labels, "labels"), "labels", "iub")
    ignore_index, wide = loss_options(ignore_index).ignore_index, backend.widest_float(labels)
    size = None if num_classes is None else count(num_classes, "num_classes")
    if size is not None:
        labels = backend.checked_ids(labels, size, "labels", ignore_index)
    is_kept = labels != ignore_index
    shares = backend.astype(is_kept, wide)
    sample_weight = as_weights(backend, sample_weight, shares, labels.shape, "sample_weight", "label", is_relative=True)
    shares = shares if sample_weight is None else backend.where(is_kept, sample_weight, 0)
    classes = backend.partition(backend.where(is_kept, labels, 0).reshape(-1), size, "labels")
    counts = backend.reduce(shares.reshape(-1), classes, 0, "sum")
    present = backend.astype(counts != 0, wide)
    return backend.astype(
        present * counts.sum() / backend.where(counts != 0, present.sum() * counts, 1), backend.default_float()
    )
