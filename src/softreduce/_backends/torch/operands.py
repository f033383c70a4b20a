"""The shapes and dtypes that each primitive needs. Each function takes that primitive's arguments."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._program import RECORD_FIELDS
from ..._shapes import resized, row_shape
from ..._types import Partition
from .gate import FLOATS, IDS, MASKS, fit, length_along, require
from .tensors import KINDS, accumulator

ResultShapes = tuple[Sequence[int], Sequence[int]]  # The checks of a `ChunkedOperation` also give these.

_NUMBERS = FLOATS | {torch.int64}
_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "var", "std")
_OF_MESSAGES = ("sum", "mean", "min", "max", "softmax", "fixed softmax")


def _rows(x: Tensor, name: str, groups: Partition | None, axis: int, dtypes: Container[torch.dtype] = FLOATS) -> None:
    if x.dtype not in dtypes or not 0 <= axis < x.ndim:
        require(x, name, None, dtypes)
        length_along(x, name, axis)
    if groups is not None:
        fit(groups, length=x.shape[axis])


def _upstream_table(grad: Tensor, x: Tensor, groups: Partition | None, axis: int) -> None:
    require(grad, "grad", resized(x.shape, axis, 1 if groups is None else groups.size))


def along_direction(check: Callable[..., None], *, data: int) -> Callable[..., None]:
    """For a primitive that takes a direction before the arguments of `check`, in the shape of the one at `data`."""

    def check_all(direction: Tensor, *rest: Any) -> None:
        check(*rest)
        require(direction, "the tangent", rest[data].shape)

    return check_all


def softmax(x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int, *_: object) -> None:
    _rows(x, "x", groups, axis)
    if mask is not None:
        require(mask, "where", x.shape, MASKS)


def softmax_backward(grad: Tensor, y: Tensor, groups: Partition | None, axis: int, *_: object) -> None:
    _rows(y, "the saved result", groups, axis)
    require(grad, "grad", y.shape)


def logsumexp_backward(
    grad: Tensor, x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int, *_: object
) -> None:
    softmax(x, mask, groups, axis)
    _upstream_table(grad, x, groups, axis)


def logsumexp_backward_from_state(grad: Tensor, peak: Tensor, rest: Tensor, *others: Any) -> None:
    logsumexp_backward(grad, *others)
    require(peak, "peak", grad.shape)
    require(rest, "rest", grad.shape)


def weighted_logsumexp(x: Tensor, weight: Tensor, *rest: Any) -> None:
    softmax(x, *rest)
    require(weight, "weight", x.shape)


def weighted_logsumexp_backward(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> None:
    logsumexp_backward(grad, x, *rest)
    require(weight, "weight", x.shape)


def divergence(x: Tensor, y: Tensor, mask: Tensor | None, axis: int, *_: object) -> None:
    softmax(x, mask, None, axis)
    require(y, "other", x.shape, [x.dtype])


def divergence_backward(grad: Tensor, x: Tensor, y: Tensor, mask: Tensor | None, axis: int, *_: object) -> None:
    divergence(x, y, mask, axis)
    _upstream_table(grad, x, None, axis)


def gather(values: Tensor, groups: Partition, axis: int) -> None:
    require(values, "values", None, KINDS)
    fit(groups, size=length_along(values, "values", axis))


def mean_backward(grad: Tensor, groups: Partition, axis: int) -> None:
    require(grad, "grad", None)
    gather(grad, groups, axis)


def extreme(x: Tensor, groups: Partition, axis: int, *_: object) -> None:
    require(x, "x", None, _NUMBERS)
    fit(groups, length=length_along(x, "x", axis))


def extreme_backward(grad: Tensor, positions: Tensor, groups: Partition, axis: int) -> None:
    mean_backward(grad, groups, axis)
    require(positions, "positions", grad.shape, IDS)


def reduce(x: Tensor, groups: Partition, axis: int, how: str, *_: object) -> None:
    if how not in _REDUCTIONS:
        raise ValueError(f"reduce is {how!r}, but it must be one of {_REDUCTIONS}.")
    require(x, "x", None, _NUMBERS if how in ("sum", "prod") else FLOATS)
    fit(groups, length=length_along(x, "x", axis))


def reduce_backward(grad: Tensor, x: Tensor, groups: Partition, axis: int, how: str, _: float) -> None:
    reduce(x, groups, axis, how)
    _upstream_table(grad, x, groups, axis)


def reduce_selected(
    x: Tensor, weight: Tensor | None, mask: Tensor | None, groups: Partition, axis: int, how: str, *_: object
) -> None:
    _rows(x, "x", groups, axis, FLOATS if how in ("mean", "var", "std") or weight is not None else _NUMBERS)
    require(weight, "weight", x.shape)
    require(mask, "where", x.shape, MASKS)


def reduce_selected_backward(grad: Tensor, x: Tensor, *rest: Any) -> None:
    reduce_selected(x, *rest)
    _upstream_table(grad, x, *rest[2:4])


def draw(x: Tensor, mask: Tensor | None, seeds: Tensor, groups: Partition, axis: int, _: float) -> None:
    softmax(x, mask, groups, axis)
    require(seeds, "seeds", resized(x.shape, axis, groups.size), [torch.int32])


def _loss_companions(
    shape: Sequence[int],
    axis: int,
    rows: Sequence[int],
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
) -> None:
    if target.ndim == len(shape):
        require(target, "target", shape, KINDS)
    else:
        require(target, "target", rows, IDS)
    if weight is not None or sample_weight is not None:
        require(weight, "weight", (shape[axis],))
        require(sample_weight, "sample_weight", rows)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    groups: Partition | None,
    axis: int,
    *_: object,
) -> None:
    _rows(logits, "logits", groups, axis)
    if groups is not None:
        require(target, "target", logits.shape, KINDS)
    shape = tuple(logits.shape)
    _loss_companions(shape, axis, row_shape(shape, axis, groups), target, weight, sample_weight)


def cross_entropy_backward(grad: Tensor, state: Tensor, logits: Tensor, *rest: Any) -> None:
    cross_entropy(logits, *rest)
    groups, axis, reduction = rest[3:6]
    rows = row_shape(logits.shape, axis, groups)
    require(grad, "grad", rows if reduction == "none" else ())
    require(state, "state", (RECORD_FIELDS * math.prod(rows) + 1,), [accumulator(logits.dtype)])


def cross_entropy_derivative(
    logits: Tensor, target: Tensor, grad: Tensor | None, direction: Tensor | None, *rest: Any
) -> None:
    weight, sample_weight, axis, reduction = rest[:4]
    cross_entropy(logits, target, weight, sample_weight, groups=None, axis=axis)
    require(grad, "grad", row_shape(logits.shape, axis, None) if reduction == "none" else ())
    require(direction, "the tangent", logits.shape)


def _linear(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[tuple[int, ...], int]:
    """Returns the shape of the rows, and the number of classes."""
    if hidden.ndim < 2 or weight.ndim != 2:
        raise ValueError(f"hidden has shape {tuple(hidden.shape)} and linear_weight {tuple(weight.shape)}.")
    require(hidden, "hidden", None)
    require(weight, "linear_weight", (weight.shape[0], hidden.shape[-1]))
    require(bias, "linear_bias", weight.shape[:1])
    return tuple(hidden.shape[:-1]), weight.shape[0]


def linear_loss(hidden: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> ResultShapes:
    (rows, classes), (target, class_weight, sample_weight, summed, _) = _linear(hidden, weight, bias), rest
    _loss_companions((*rows, classes), len(rows), rows, target, class_weight, sample_weight)
    return () if summed else rows, ()


def linear_statistics(hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, _: object) -> ResultShapes:
    rows = _linear(hidden, weight, bias)[0]
    require(target, "target", rows, IDS)
    return (2, *rows), rows


def linear_divergence(*given: Any) -> ResultShapes:
    (rows, classes), (other_hidden, other_weight, _, sample_weight, summed, _) = _linear(*given[:3]), given[3:]
    _linear(*given[3:6])
    require(other_hidden, "other_hidden", (*rows, other_hidden.shape[-1]))
    require(other_weight, "other_weight", (classes, other_weight.shape[1]))
    require(sample_weight, "sample_weight", rows)
    return () if summed else rows, ()


def binary_cross_entropy(logits: Tensor, target: Tensor, *rest: Any) -> None:
    _rows(logits, "logits", None, 0)
    require(target, "target", logits.shape, KINDS)
    for name, each in zip(("pos_weight", "weight", "sample_weight"), rest, strict=False):
        require(each, name, logits.shape)


def _ends(values: Tensor, source: Partition, groups: Partition, edges: int | None) -> None:
    if values.ndim != 3:
        raise ValueError(f"values has shape {tuple(values.shape)}, but it must be (sources, heads, channels).")
    require(values, "values", None)
    if edges is None:
        edges = (groups if source.index is None else source).length
    fit(source, length=edges, size=values.shape[0])
    fit(groups, length=edges)


def aggregate(weights: Tensor, values: Tensor, source: Partition, groups: Partition) -> None:
    _ends(values, source, groups, length_along(weights, "weights", 0))
    require(weights, "weights", (groups.length, values.shape[1]), [values.dtype])


def aggregate_backward(grad: Tensor, weights: Tensor, values: Tensor, source: Partition, groups: Partition) -> None:
    aggregate(weights, values, source, groups)
    dot_scores(grad, values, source, groups)


def dot_scores(query: Tensor, key: Tensor, source: Partition, groups: Partition) -> None:
    _ends(key, source, groups, edges=None)
    fit(groups, size=length_along(query, "query", 0))
    require(query, "query", (groups.size, *key.shape[1:]), [key.dtype])


def additive_scores(
    query: Tensor, key: Tensor, edge: Tensor | None, attention: Tensor, source: Partition, groups: Partition, _: float
) -> None:
    dot_scores(query, key, source, groups)
    require(edge, "edge", (groups.length, *key.shape[1:]), [key.dtype])
    require(attention, "attention", key.shape[1:], [key.dtype])


def additive_backward(grad: Tensor, query: Tensor, *rest: Any) -> None:
    additive_scores(query, *rest)
    require(grad, "grad", (rest[4].length, query.shape[1]), [query.dtype])


def activation_dots(
    direction: Tensor, query: Tensor, key: Tensor, edge: Tensor | None, source: Partition, groups: Partition, _: float
) -> None:
    dot_scores(query, key, source, groups)
    require(edge, "edge", (groups.length, *key.shape[1:]), [key.dtype])
    require(direction, "the tangent", query.shape, [key.dtype])


def activation_sums(grad: Tensor, query: Tensor, *rest: Any) -> None:
    activation_dots(query, query, *rest)
    require(grad, "grad", (rest[3].length, query.shape[1]), [query.dtype])


def reduce_neighbours(values: Tensor, source: Partition, groups: Partition, how: str) -> None:
    if how not in _OF_MESSAGES:
        raise ValueError(f"reduce is {how!r}, but it must be one of {_OF_MESSAGES}.")
    _ends(values, source, groups, edges=None)


def reduce_messages(
    values: Tensor,
    weights: Tensor | None,
    edge: Tensor | None,
    projection: Tensor | None,
    scale: Tensor | None,
    source: Partition,
    groups: Partition,
    how: str,
    *_: object,
) -> None:
    reduce_neighbours(values, source, groups, how)
    edges, row, dtypes = groups.length, tuple(values.shape[1:]), [values.dtype]
    require(weights, "weights", (edges, row[0]), dtypes)
    require(scale, "scale", row, [accumulator(values.dtype)])
    if projection is not None:
        features = length_along(projection, "edge_projection", 1)
        require(projection, "edge_projection", (math.prod(row), features), dtypes)
        row = (features,)
    require(edge, "edge", (edges, *row), dtypes)


def reduce_messages_backward(
    share: Tensor, anchor: Tensor | None, result: Tensor | None, values: Tensor, *rest: Any
) -> None:
    reduce_messages(values, *rest)
    groups = rest[5]
    fit(groups, size=length_along(share, "grad", 0))
    for name, each in [("grad", share), ("the state", anchor), ("the saved result", result)]:
        require(each, name, (groups.size, *values.shape[1:]))
