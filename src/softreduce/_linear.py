"""Losses and statistics of a linear head, without ever holding all its logits."""

from typing import Any, Generic

from ._arguments import backend_of, choice, fx_leaf, inverse_temperature
from ._arguments.losses import (
    LOSS_REDUCTIONS,
    as_weights,
    check_option_sizes,
    checked_projection,
    loss_companions,
    loss_options,
    token_ids,
    wider_factor,
)
from ._backends.heads import mean_factor
from ._types import ArrayLike, Data, Head, Linear, LossReduction, NamedTuple, replace


class LinearGradients(NamedTuple, Generic[Data]):
    hidden: Data
    linear_weight: Data
    linear_bias: Data | None


class TokenStatistics(NamedTuple, Generic[Data]):
    log_probs: Data
    entropy: Data
    argmax: Data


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
    focal_gamma: float = 0.0,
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
    options = loss_options(ignore_index, label_smoothing, temperature, softcap, z_loss, focal_gamma)
    if backend.is_sharded(hidden) or backend.is_sharded(linear_weight):
        from ._sharded_losses import sharded_linear_cross_entropy

        given = Head(hidden, linear_weight, linear_bias, target, weight, sample_weight)
        loss, gradients = sharded_linear_cross_entropy(given, reduction, options, return_grad)
        return (loss, LinearGradients(*gradients)) if return_grad else loss
    linear = checked_projection(backend, hidden, linear_weight, linear_bias)
    rows, wider = linear.hidden.shape[:-1], wider_factor(linear)
    check_option_sizes(options, wider.dtype)
    shape, is_mean = (*rows, linear.weight.shape[0]), reduction == "mean"
    companions = loss_companions(backend, wider, shape, len(rows), target, weight, sample_weight, is_mean=is_mean)
    head = Head(*linear, *companions)
    if not rows:
        head = replace(head, hidden=head.hidden[None], target=head.target[None])
        head = head if head.sample_weight is None else replace(head, sample_weight=head.sample_weight[None])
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


@fx_leaf
def linear_log_probs(
    hidden: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    ignore_index: int = -100,
    temperature: float = 1.0,
    softcap: float | None = None,
) -> TokenStatistics[Any]:
    """Returns each token's log-probability, entropy and top class under `hidden @ linear_weight.T + linear_bias`.

    Args:
        hidden: `(..., features)`.
        linear_weight: `(classes, features)`. It may be a DTensor, sharded on the classes.
        target: `(...)`: the class id whose log-probability is wanted.
        linear_bias: `(classes,)`.
        ignore_index: A class id whose tokens are dropped before the product. They get 0, 0 and `ignore_index`.
        temperature: A positive number that divides the logits.
        softcap: Replaces each finite logit `z`, after the temperature, by `softcap * tanh(z / softcap)`.

    Returns:
        The named tuple `(log_probs, entropy, argmax)`, each in the shape of `target`. The first two are differentiable,
        and float32 for half-precision data.

    Example:
        >>> linear_log_probs([[1.0, 3.0]], [[2.0, 0.0], [0.0, 1.0]], [0])
        TokenStatistics(log_probs=array([-1.31326169]), entropy=array([0.58220311]), argmax=array([1]))
    """
    backend, options = backend_of(hidden), loss_options(ignore_index, temperature=temperature, softcap=softcap)
    if backend.is_sharded(hidden) or backend.is_sharded(linear_weight):
        from ._sharded_losses import sharded_statistics

        return TokenStatistics(*sharded_statistics(Linear(hidden, linear_weight, linear_bias), target, options))
    linear = checked_projection(backend, hidden, linear_weight, linear_bias)
    check_option_sizes(options, wider_factor(linear).dtype)
    ids = token_ids(backend, target, linear.hidden, tuple(linear.hidden.shape[:-1]))
    if ids.ndim:
        floats, best = backend.linear_statistics(linear, ids, options)
        return TokenStatistics(floats[0], floats[1], best)
    floats, best = backend.linear_statistics(_with_one_row(linear), ids[None], options)
    return TokenStatistics(floats[0, 0], floats[1, 0], best[0])


def _with_one_row(linear: Linear[Data]) -> Linear[Data]:
    return Linear(linear.hidden[None], linear.weight, linear.bias)


@fx_leaf
def linear_kl_divergence(
    hidden: ArrayLike,
    linear_weight: ArrayLike,
    other_hidden: ArrayLike,
    other_weight: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    other_bias: ArrayLike | None = None,
    temperature: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: LossReduction = "mean",
) -> ArrayLike:
    """Returns the `kl_divergence` of two linear heads' logits for each token, reduced over the tokens.

    To distil a model, pass the teacher first. Whatever requires a gradient gets one.

    Args:
        hidden: `(..., features)`.
        linear_weight: `(classes, features)`.
        other_hidden: `(..., other features)`, for the same tokens.
        other_weight: `(classes, other features)`, for the same vocabulary.
        linear_bias: `(classes,)`.
        other_bias: `(classes,)`.
        temperature: A positive number that divides both heads' logits. The result is not multiplied by its square.
        sample_weight: `(...)`: scales a token's divergence and its share of the mean's denominator. An attention mask
            serves, and tokens with a weight of 0 are dropped before the products.
        reduction: "none", "sum" or "mean". A mean over nothing is 0.

    Example:
        >>> print(round(linear_kl_divergence([[0.0]], [[1.0], [2.0]], [[1.0]], [[1.0], [2.0]]), 4))
        0.1201
    """
    backend = backend_of(hidden)
    choice(reduction, LOSS_REDUCTIONS, "reduction")
    first = checked_projection(backend, hidden, linear_weight, linear_bias)
    states = backend.as_companion(other_hidden, first.hidden, "other_hidden")
    states = states if hasattr(other_hidden, "dtype") else backend.astype(states, first.hidden.dtype)
    second = checked_projection(
        backend, states, other_weight, other_bias, ("other_hidden", "other_weight", "other_bias")
    )
    rows = tuple(first.hidden.shape[:-1])
    if second.hidden.shape[:-1] != rows:
        raise ValueError(
            f"hidden has shape {tuple(first.hidden.shape)} and other_hidden has shape {tuple(states.shape)}, but both "
            "need the same tokens along all axes but the last."
        )
    if first.weight.shape[0] != second.weight.shape[0]:
        raise ValueError(
            f"linear_weight has {first.weight.shape[0]} classes and other_weight has {second.weight.shape[0]}, but "
            "both need the same vocabulary. If one is padded, slice it to the other's length."
        )
    wider = wider_factor(Linear(wider_factor(first), wider_factor(second), None))
    scale, is_mean = inverse_temperature(temperature, wider.dtype), reduction == "mean"
    shares = as_weights(backend, sample_weight, wider, rows, "sample_weight", "token", is_relative=is_mean)
    if not rows:
        first, second, shares = _with_one_row(first), _with_one_row(second), None if shares is None else shares[None]
    result, denominator = backend.linear_divergence(first, second, shares, reduction != "none", scale)
    return result * mean_factor(denominator) if is_mean else backend.unbox(result if rows else result.reshape(()))
