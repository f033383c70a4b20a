"""A linear projection and its cross-entropy, without ever holding all the logits."""

from typing import Any, Generic, NamedTuple

from ._arguments import backend_of, choice, fx_leaf
from ._arguments.losses import LOSS_REDUCTIONS, check_option_sizes, checked_projection, loss_companions, loss_options
from ._backends.projection import mean_factor
from ._types import ArrayLike, Data, Head, LossReduction


class LinearGradients(NamedTuple, Generic[Data]):
    hidden: Data
    linear_weight: Data
    linear_bias: Data | None


@fx_leaf
def linear_cross_entropy(
    hidden: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    ignore_index: int = -100,
    reduction: LossReduction = "mean",
    label_smoothing: float = 0.0,
    sample_weight: ArrayLike | None = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    return_grad: bool = False,
) -> Any:
    """Returns the `cross_entropy` of `hidden @ linear_weight.T + linear_bias`, with the classes on the last axis.

    Rows that do not count are dropped before the product. The other options are those of `cross_entropy`.

    Args:
        hidden: `(..., features)`.
        linear_weight: `(classes, features)`. It may be a DTensor, sharded on the classes.
        target: Class ids of shape `(...)`, or probabilities of shape `(..., classes)`.
        linear_bias: `(classes,)`.
        weight: `(classes,)`: the weight of each class.
        return_grad: Also return the gradients of `(hidden, linear_weight, linear_bias)`, with no autograd.

    Example:
        >>> print(round(linear_cross_entropy([[1.0, 2.0]], [[2.0, 0.0], [0.0, 1.0]], [1]), 4))
        0.6931
    """
    backend = backend_of(hidden)
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    options = loss_options(ignore_index, label_smoothing, temperature, softcap, z_loss)
    if backend.is_sharded(hidden) or backend.is_sharded(linear_weight):
        from ._sharded_losses import sharded_linear_cross_entropy

        given = Head(hidden, linear_weight, linear_bias, target, weight, sample_weight)
        loss, gradients = sharded_linear_cross_entropy(given, reduction, options, return_grad)
        return (loss, LinearGradients(*gradients)) if return_grad else loss
    hidden, linear_weight, linear_bias = checked_projection(backend, hidden, linear_weight, linear_bias)
    rows, wider = hidden.shape[:-1], linear_weight if linear_weight.itemsize > hidden.itemsize else hidden
    check_option_sizes(options, wider.dtype)
    shape, is_mean = (*rows, linear_weight.shape[0]), reduction == "mean"
    companions = loss_companions(backend, wider, shape, len(rows), target, weight, sample_weight, is_mean=is_mean)
    head = Head(hidden, linear_weight, linear_bias, *companions)
    if not rows:
        head = head._replace(hidden=head.hidden[None], target=head.target[None])
        head = head if head.sample_weight is None else head._replace(sample_weight=head.sample_weight[None])
    if return_grad:
        loss, denominator, gradients = backend.linear_loss_with_grad(head, reduction != "none", options)
    else:
        loss, denominator = backend.linear_loss(head, reduction != "none", options)
    factor = mean_factor(denominator) if reduction == "mean" else 1
    loss = backend.unbox(loss.reshape(rows)) if reduction == "none" else loss * factor
    if not return_grad:
        return loss
    for at, (gradient, leaf) in enumerate(zip(gradients, head[:3], strict=True)):
        if gradient is not None and leaf is not None:
            gradient *= factor
            gradients[at] = backend.astype(gradient, leaf.dtype)
    return loss, LinearGradients(gradients[0].reshape(*rows, head.weight.shape[1]), *gradients[1:])
