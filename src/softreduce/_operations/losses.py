"""Cross-entropy and its gradient, of whole rows or of the classes that one shard holds.

A target is class ids, or has the shape of the logits. Groups come with 1-D logits and such a target. The *state* of a
loss is flat: the fields of each row's record, and then the mean's denominator.
"""

import math
from typing import Any

import numpy as np

from .. import _errors
from .._engine import Engine, RefusedError
from .._math import cross_entropy as programs
from .._program import RECORD_FIELDS
from .._shapes import row_shape
from .._types import Array, LossOptions, Partition, Shard


def options_of(options: LossOptions, classes: int, first: int | None = None, groups: Any = None) -> programs.Options:
    ignore_index, smoothing, scale, softcap, z_loss = options
    return programs.Options(
        ignore_index, classes, scale, first, smoothing or None, softcap or None, z_loss or None, groups is not None
    )


def targets_of(logits: Array, target: Array, weight: Array | None, shard: Shard | None, axis: int) -> dict[str, Any]:
    """Returns the target and the class weights as the programs name them."""
    has_ids = target.ndim != logits.ndim
    if shard is not None and weight is not None:
        weight = weight[shard.first : shard.first + logits.shape[axis]]
    return {"ids": target if has_ids else None, "target": None if has_ids else target, "weight": weight}


def _precise(logits: Array) -> str | None:
    return "float32" if logits.itemsize == 2 else None


def _total(engine: Engine, losses: Array, state: Array, reduction: str) -> Array:
    """Returns the sum or mean of flat losses, and completes the state, which starts with the rows' shares."""
    out = [engine.empty(state, ()), state[-1:]]
    engine.run(programs.total_loss, 0, None, out=out, losses=losses, shares=state, is_mean=reduction == "mean")
    return out[0]


def cross_entropy(
    engine: Engine,
    logits: Array,
    target: Array,
    weight: Array | None,
    sample_weight: Array | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Array, Array]:
    """Returns the loss and the state. With the reduction "none", the state's denominator is 0."""
    shape, classes = row_shape(logits.shape, axis, groups), logits.shape[axis]
    rows, has_ids = math.prod(shape), target.ndim != logits.ndim
    state = engine.empty(logits, (RECORD_FIELDS * rows + 1,), _precise(logits))
    losses = engine.empty(state, shape if reduction == "none" else (rows,))
    if has_ids:
        target = engine.checked_ids(target, classes, options.ignore_index)
    try:
        engine.run(
            programs.row_losses,
            axis,
            groups,
            out=[losses, state],
            logits=logits,
            **targets_of(logits, target, weight, None, axis),
            class_weights=weight if has_ids and classes else None,
            sample_weight=sample_weight,
            options=options_of(options, classes, groups=groups),
        )
    except RefusedError:
        _errors.check_range(
            target if isinstance(target, np.ndarray) else np.from_dlpack(target),
            classes,
            "target",
            options.ignore_index,
        )
    if reduction != "none":
        return _total(engine, losses, state, reduction), state
    state[-1] = 0
    return losses, state


def cross_entropy_backward(
    engine: Engine,
    grad: Array,
    state: Array,
    logits: Array,
    target: Array,
    weight: Array | None,
    sample_weight: Array | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    shard: Shard | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the gradient of the logits, in the contiguous `out` if given, which may be the logits themselves."""
    first, classes = shard or (None, logits.shape[axis])
    chosen, ids = options_of(options, classes, first, groups), target if target.ndim != logits.ndim else None
    if programs.is_one_hot(ids, chosen):
        program, targets = programs.one_hot_gradient, {"ids": ids}
    else:
        program, targets = programs.gradient, targets_of(logits, target, weight, shard, axis)
        targets |= {"class_weights": weight if ids is not None and classes else None, "sample_weight": sample_weight}
    return engine.run(
        program,
        axis,
        groups,
        out=None if out is None else [out],
        logits=logits,
        **targets,
        record=state,
        row_grad=grad if reduction == "none" else None,
        total_grad=None if reduction == "none" else grad,
        denominator=state[-1:] if reduction == "mean" else None,
        options=chosen,
    )


def loss_summary(
    engine: Engine, logits: Array, target: Array, weight: Array | None, axis: int, options: LossOptions, shard: Shard
) -> Array:
    """Returns `(RECORD_FIELDS, rows)` numbers that stand for these classes of each row. `weight` has all classes."""
    summary = engine.empty(logits, (RECORD_FIELDS, math.prod(row_shape(logits.shape, axis, None))), _precise(logits))
    targets, chosen = targets_of(logits, target, weight, shard, axis), options_of(options, shard.classes, shard.first)
    return engine.run(programs.summary, axis, None, out=[summary], logits=logits, **targets, options=chosen)


def loss_from_summaries(
    engine: Engine,
    summaries: Array,
    ids: Array | None,
    weight: Array | None,
    sample_weight: Array | None,
    classes: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Array, Array]:
    """Returns the loss, with flat rows, and the whole state, from the stacked `loss_summary` of all shards.

    `ids` have been checked, and are None for a target of probabilities.
    """
    rows = summaries.shape[2]
    losses, state = engine.empty(summaries, (rows,)), engine.empty(summaries, (RECORD_FIELDS * rows + 1,))
    engine.run(
        programs.row_losses_from_summaries,
        0,
        None,
        out=[losses, state],
        **{name: summaries[:, field] for field, name in enumerate(("peaks", "rests", "masses", "gaps"))},
        ids=ids,
        class_weights=weight if ids is not None and classes else None,
        sample_weight=sample_weight,
        options=options_of(options, classes),
    )
    total = _total(engine, losses, state, reduction)
    return losses if reduction == "none" else total, state
