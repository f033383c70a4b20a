"""Cross-entropy and its gradient, of whole rows or of the classes that one shard holds.

A target is class ids, or has the shape of the logits. Groups come with such a target, in which -inf leaves an element
out. The *state* of a loss is flat: the fields of each row's record, and then the mean's denominator.
"""

import math
from typing import Any

import numpy as np

from .. import _errors
from .._engine import Engine, RefusedError
from .._math import cross_entropy as programs
from .._program import RECORD_FIELDS
from .._shapes import row_shape
from .._types import ArrayLike, Data, LossOptions, Partition, Shard, Split


def options_of(
    options: LossOptions, classes: int, first: int | None = None, is_grouped: bool = False
) -> programs.Options:
    ignore_index, smoothing, scale, softcap, z_loss, gamma = options
    return programs.Options(
        ignore_index,
        classes,
        scale,
        first,
        smoothing or None,
        softcap or None,
        z_loss or None,
        gamma or None,
        is_grouped,
    )


def _split(logits: Data, target: Data) -> tuple[Data | None, Data | None]:
    """Returns the class ids and the probabilities, of which the target is one."""
    return (None, target) if target.ndim == logits.ndim else (target, None)


def _weights_of(shard: Shard, weight: Data | None, length: int) -> Data | None:
    return None if weight is None else weight[shard.first : shard.first + length]


def precise_format(logits: Data) -> str:
    return "float64" if logits.itemsize == 8 else "float32"


def _memory_for(
    engine: Engine, like: Data, rows: tuple[int, ...], reduction: str, *, has_state: bool
) -> list[Data | None]:
    """Returns the places of a loss's first four results. The last two are parts of the state."""
    each = engine.empty(like, rows, precise_format(like)) if reduction == "none" else None
    if not has_state:
        return [each, None, None, None]
    state = engine.empty(like, (RECORD_FIELDS * math.prod(rows) + 1,), precise_format(like))
    return [each, None, state[-1:], state]


def cross_entropy(
    engine: Engine,
    logits: Data,
    target: Data,
    weight: Data | None,
    sample_weight: Data | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    gradient_comes: str = "later",
) -> tuple[Data, Data]:
    """Returns the loss and, for a gradient that comes "later", the state. With "none", its denominator is 0.

    A gradient that comes "now" or "never" takes the state's place. It is that of the loss's sum.
    """
    if gradient_comes == "now" and groups is not None:  # The denominator of a group's loss depends on its elements.
        return _in_two_visits(engine, logits, target, weight, sample_weight, groups, axis, reduction, options)
    classes, (ids, probabilities) = logits.shape[axis], _split(logits, target)
    memory: list[Data | None] = [None] * 5
    if reduction == "none" or gradient_comes == "later":
        rows = row_shape(logits.shape, axis, groups)
        memory[:4] = _memory_for(engine, logits, rows, reduction, has_state=gradient_comes == "later")
    try:
        each, total, denominator, state, gradient = engine.run(
            programs.loss,
            axis,
            groups,
            out=memory,
            logits=logits,
            ids=ids,
            target=probabilities,
            weight=weight,
            class_weights=weight if ids is not None and classes else None,
            sample_weight=sample_weight,
            options=options_of(options, classes, None, groups is not None),
            reduction=reduction,
            gradient_comes=gradient_comes,
            with_denominator=gradient_comes == "later" and reduction != "none",
        )
    except RefusedError:
        _name_bad_id(target, classes, options)
        raise
    if state is not None and reduction == "none":
        denominator[0] = 0
    return total if each is None else each, gradient if state is None else state


def _name_bad_id(ids: ArrayLike, classes: int, options: LossOptions) -> None:
    _errors.check_range(
        ids if isinstance(ids, np.ndarray) else np.from_dlpack(ids), classes, "target", options.ignore_index
    )


def _in_two_visits(engine: Engine, logits: Data, *rest: Any) -> tuple[Data, Data]:
    loss, state = cross_entropy(engine, logits, *rest)
    ones = engine.empty(loss, loss.shape)
    ones[...] = 1
    return loss, cross_entropy_backward(engine, ones, state, logits, *rest)


def cross_entropy_backward(
    engine: Engine,
    grad: Data,
    state: Data,
    logits: Data,
    target: Data,
    weight: Data | None,
    sample_weight: Data | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    shard: Shard | None = None,
    out: Data | None = None,
) -> Data:
    """Returns the gradient of the logits, in the contiguous `out` if given, which may be the logits themselves."""
    (first, classes), (ids, probabilities) = shard or (None, logits.shape[axis]), _split(logits, target)
    return engine.run(
        programs.gradient,
        axis,
        groups,
        out=[out],
        logits=logits,
        ids=ids,
        target=probabilities,
        weight=weight if shard is None else _weights_of(shard, weight, logits.shape[axis]),
        class_weights=weight if ids is not None and classes else None,
        sample_weight=sample_weight,
        record=state,
        row_grad=grad if reduction == "none" else None,
        total_grad=None if reduction == "none" else grad,
        denominator=state[-1:] if reduction == "mean" else None,
        options=options_of(options, classes, first, groups is not None),
    )


def cross_entropy_derivative(
    engine: Engine,
    logits: Data,
    target: Data,
    grad: Data | None,
    direction: Data | None,
    weight: Data | None,
    sample_weight: Data | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    kind: str,
) -> Data:
    """Returns the "loss" itself, or one of the kinds that the program `derivative` has."""
    if kind == "loss":
        return cross_entropy(engine, logits, target, weight, sample_weight, None, axis, reduction, options, "never")[0]
    classes, (ids, probabilities), each = logits.shape[axis], _split(logits, target), None
    if kind == "tangent" and reduction == "none":
        each = engine.empty(logits, row_shape(logits.shape, axis, None), precise_format(logits))
    try:
        results = engine.run(
            programs.derivative,
            axis,
            None,
            out=[each, None, None],
            logits=logits,
            ids=ids,
            target=probabilities,
            weight=weight,
            class_weights=weight if ids is not None and classes else None,
            sample_weight=sample_weight,
            row_grad=grad if reduction == "none" else None,
            total_grad=None if reduction == "none" else grad,
            direction=direction,
            options=options_of(options, classes),
            reduction=reduction,
            kind=kind,
        )
    except RefusedError:
        _name_bad_id(target, classes, options)
        raise
    return next(result for result in results if result is not None)


def loss_of_chunk(
    engine: Engine,
    logits: Data,
    target: Data,
    weight: Data | None,
    sample_weight: Data | None,
    options: LossOptions,
    *,
    with_gradient: bool,
) -> tuple[Data, Data]:
    """Returns each row's loss and the denominator, for checked targets. The gradient replaces the 2-D logits."""
    (rows, classes), (ids, probabilities) = logits.shape, _split(logits, target)
    losses, _, denominator, *_ = engine.run(
        programs.loss,
        1,
        None,
        out=[engine.empty(logits, (rows,), precise_format(logits)), None, None, None, logits],
        logits=logits,
        ids=ids,
        target=probabilities,
        weight=weight,
        class_weights=weight if ids is not None and classes else None,
        sample_weight=sample_weight,
        options=options_of(options, classes),
        reduction="none",
        gradient_comes="now" if with_gradient else "never",
        with_denominator=True,
    )
    return losses, denominator


def loss_of_shards(
    engine: Engine,
    logits: Data,
    target: Data,
    weight: Data | None,
    sample_weight: Data | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    split: Split,
) -> tuple[Data, Data]:
    """Returns the loss, with flat rows, and the whole state. The ids are checked, and `weight` has all classes."""
    (ids, probabilities), (first, classes) = _split(logits, target), split.shard
    rows = math.prod(row_shape(logits.shape, axis, None))

    def exchange(options: LossOptions, whole: Data | None) -> tuple[Data, Data]:
        summary = engine.run(
            programs.summary,
            axis,
            None,
            out=[engine.empty(logits, (RECORD_FIELDS, rows), precise_format(logits))],
            logits=logits,
            ids=ids,
            target=probabilities,
            weight=_weights_of(split.shard, weight, logits.shape[axis]),
            whole=whole,
            options=options_of(options, classes, first),
        )
        summaries = split.exchange(summary)
        each, total, _, state = engine.run(
            programs.loss_from_summaries,
            0,
            None,
            out=_memory_for(engine, summaries, (rows,), reduction, has_state=True),
            **{name: summaries[:, field] for field, name in enumerate(("peaks", "rests", "masses", "gaps"))},
            ids=ids,
            class_weights=weight if ids is not None and classes else None,
            sample_weight=sample_weight,
            options=options_of(options, classes),
            reduction=reduction,
        )
        return total if each is None else each, state

    if programs.has_focal_sums(ids, options_of(options, classes)):
        return exchange(options, whole=exchange(options._replace(focal_gamma=0.0), whole=None)[1])
    return exchange(options, whole=None)
