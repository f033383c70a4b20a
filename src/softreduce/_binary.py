"""The loss of independent yes-or-no labels."""

import math
from typing import Any

from ._arguments import as_factors, backend_of, choice, fx_leaf
from ._arguments.axes import broadcast_like, for_rows_or_elements
from ._arguments.losses import LOSS_REDUCTIONS, check_option_sizes, loss_options
from ._types import ArrayLike, BinaryOperands, LossReduction

_LONG_ROW = 64


@fx_leaf
def binary_cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    pos_weight: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    focal_gamma: float = 0.0,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: LossReduction = "mean",
    return_grad: bool = False,
) -> Any:
    """Returns `-pos_weight * target * log(p) - (1 - target) * log(1 - p)` with `p = sigmoid(logits)`, reduced.

    Args:
        logits: Logits of any shape, such as `(rows,)` or `(rows, labels)`. Each is a loss of its own.
        target: Booleans, or numbers from 0 to 1, in the same shape.
        pos_weight: Scales the first term. It broadcasts to `logits`, so `(labels,)` has one weight for each label.
        weight: Scales each loss and leaves the mean's denominator alone, as in PyTorch. It broadcasts to `logits`.
        sample_weight: Scales each loss and its share of the denominator. If it is 1-D and as long as the first axis,
            it has one entry for each row. Any other broadcasts to `logits`.
        focal_gamma: Multiplies the two terms by `(1 - p) ** focal_gamma` and `p ** focal_gamma`.
        label_smoothing: The share of each target that is replaced by a half.
        ignore_index: A target whose elements get loss 0 and gradient 0, and do not count in the mean.
        reduction: "none", "sum" or "mean". A mean over nothing is 0.
        return_grad: Also return the gradient of the summed result with respect to `logits`, with no autograd.

    Returns:
        The loss, in float32 for half-precision logits, or `(loss, gradient)`.

    Example:
        >>> binary_cross_entropy([40.0, 40.0, 0.0], [1, 0, 1], reduction="none")
        array([4.24835426e-18, 4.00000000e+01, 6.93147181e-01])
    """
    backend = backend_of(logits)
    logits = backend.as_float(backend.as_data(logits, "logits", is_operand=True))
    target = backend.as_companion(target, logits, "target", is_operand=True)
    if target.shape != logits.shape:
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but it needs the shape {tuple(logits.shape)} of logits. "
            "Reshape one of them, or use cross_entropy for class ids."
        )
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    options = loss_options(ignore_index, label_smoothing, focal_gamma=focal_gamma)
    check_option_sizes(options, logits.dtype)
    # Short rows are faster as one long line, but a weight for each row or label would have to be copied for it.
    is_one_line = not backend.is_exported()
    weights: list[Any] = []
    for name, given in {"pos_weight": pos_weight, "weight": weight, "sample_weight": sample_weight}.items():
        if given is not None:
            given = backend.as_companion(given, logits, name)
            is_one_line = is_one_line and math.prod(given.shape) in (1, math.prod(logits.shape))
            if name == "sample_weight":
                given = backend.near_one(given) if reduction == "mean" and backend.kind(given) == "f" else given
                given = for_rows_or_elements(backend, as_factors(backend, given, logits), name, logits, "logits", 0)
            else:
                given = broadcast_like(backend, as_factors(backend, given, logits), name, logits, "logits")
        weights.append(given)
    operands, is_reshaped = (
        [logits, target, *weights],
        logits.ndim == 0 or (is_one_line and logits.ndim > 1 and logits.shape[-1] < _LONG_ROW),
    )
    if is_reshaped:
        operands = [None if each is None else each.reshape(-1) for each in operands]
    loss, gradient = backend.binary_cross_entropy(
        BinaryOperands(*operands), reduction, options, return_grad=return_grad
    )
    loss = backend.unbox(loss.reshape(logits.shape) if is_reshaped and reduction == "none" else loss)
    return loss if gradient is None else (loss, backend.unbox(gradient.reshape(logits.shape)))
