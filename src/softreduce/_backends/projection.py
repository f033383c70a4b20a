"""The loss of a linear head and its gradients, from one chunk of logits at a time, for either backend."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _operations
from .._engine import Engine
from .._shapes import ceil_div
from .._types import Data, DType, Head, LossOptions, Shard
from .protocol import Matrices

# The bytes of a chunk of logits, and the elements and classes of a block of the weight, which bound every temporary.
_ON_CPU = (96 * 2**20, 2**19, 2**9)
_ON_DEVICE = (2**30, 2**26, 2**26)
_MOST_ROWS = 4096


class Split(NamedTuple):
    """How the vocabulary is divided among ranks."""

    shard: Shard
    widest: int  # The most classes on any rank, so that all ranks cut the same chunks.
    exchange: Callable[[Any], Any]  # Stacks the summaries of all ranks.


def project(
    backend: Matrices[Data, Any],
    engine: Engine,
    head: Head[Data],
    options: LossOptions,
    dtype: DType,
    wanted: Sequence[bool],
    upstream: Data | None = None,
    split: Split | None = None,
) -> tuple[Data, Data, list[Data | None]]:
    """Returns each row's loss, the mean's denominator, and the `wanted` gradients of hidden, weight and bias.

    The products run in `dtype`. The gradients are those of `sum(upstream * losses)`, in at least float32.
    """
    hidden, weight, bias, target, class_weight, sample_weight = head
    (classes, width), rows, soft = weight.shape, tuple(hidden.shape[:-1]), target.ndim == hidden.ndim
    all_classes, widest = (split.shard.classes, split.widest) if split else (classes, classes)
    real = backend.float64 if dtype.itemsize == 8 else backend.float32
    counted = (
        None
        if soft
        else backend.checked_ids(target, all_classes, "target", options.ignore_index) != options.ignore_index
    )
    if sample_weight is not None:
        counted = sample_weight != 0 if counted is None else counted & (sample_weight != 0)
    drops_rows = backend.drops_rows(hidden)
    coordinates = backend.coordinates(counted if drops_rows else None, rows, hidden)
    count = coordinates[0].shape[0]

    chunk_bytes, block_elements, widest_block = _ON_CPU if backend.is_on_cpu(hidden) else _ON_DEVICE
    row_bytes = widest * (dtype.itemsize + soft * target.itemsize) + 4 * width * real.itemsize
    chunks = ceil_div(count, max(1, min(_MOST_ROWS, chunk_bytes // (row_bytes or 1))))
    span = min(max(256, block_elements // (width or 1) // 256 * 256), widest_block)
    blocks = [slice(first, first + span) for first in range(0, classes, span)]
    buffer = backend.empty(hidden, (ceil_div(count, chunks or 1), classes), dtype)
    losses, denominator = backend.zeros(hidden, rows, real), backend.zeros(hidden, (), backend.widest_float(hidden))
    of_hidden = backend.zeros(hidden, hidden.shape, real) if wanted[0] else None
    of_weight = (backend.empty if chunks else backend.zeros)(hidden, weight.shape, real) if wanted[1] else None
    of_bias = backend.zeros(hidden, (classes,), real) if wanted[2] else None

    for chunk in range(chunks):
        at = tuple(each[count * chunk // chunks : count * (chunk + 1) // chunks] for each in coordinates)
        inputs, targets = backend.astype(hidden[at], dtype), target[at]
        if counted is not None and not drops_rows:  # Such a row may hold NaN, which its gradient of 0 would not hide.
            inputs = backend.where(counted[at][:, None], inputs, 0)
        factors = None if sample_weight is None else sample_weight[at]
        logits = buffer[: inputs.shape[0]]
        for block in blocks:
            backend.multiply(logits[:, block], inputs, backend.astype(weight[block], dtype).T, accumulates=False)
        if bias is not None:
            logits += backend.astype(bias, dtype)
        if upstream is not None:  # Only the gradients are used then.
            grad = upstream[at] if counted is None or drops_rows else backend.where(counted[at], upstream[at], 0)
            factors = backend.astype(grad if factors is None else factors * grad, real)
        operands = (logits, targets, class_weight, factors, options)
        if split is None:
            losses[at], part = _operations.loss_of_chunk(engine, *operands, with_gradient=any(wanted))
        else:
            losses[at], part = _loss_of_shard(engine, split, *operands, with_gradient=any(wanted))
        denominator += part
        slopes = logits  # They have been replaced.
        of_inputs = backend.zeros(hidden, inputs.shape, real) if wanted[0] else None
        for block in blocks:
            if of_inputs is not None:
                backend.multiply(of_inputs, slopes[:, block], backend.astype(weight[block], dtype), accumulates=True)
            if of_weight is not None:
                backend.multiply(of_weight[block], slopes[:, block].T, inputs, accumulates=chunk > 0)
            if of_bias is not None:
                of_bias[block] += slopes[:, block].sum(0, dtype=real)
        if of_hidden is not None:
            of_hidden[at] = of_inputs
    return losses, backend.astype(denominator, real), [of_hidden, of_weight, of_bias]


def _loss_of_shard(
    engine: Engine,
    split: Split,
    logits: Data,
    target: Data,
    weight: Data | None,
    sample_weight: Data | None,
    options: LossOptions,
    *,
    with_gradient: bool,
) -> tuple[Data, Data]:
    """`loss_of_chunk` in two visits, between which the ranks exchange their summaries."""
    summaries = split.exchange(_operations.loss_summary(engine, logits, target, weight, 1, options, split.shard))
    ids = None if target.ndim == logits.ndim else target
    losses, state = _operations.loss_from_summaries(
        engine, summaries, ids, weight, sample_weight, split.shard.classes, "none", options
    )
    if with_gradient:
        one = engine.empty(state, ())
        one[...] = 1
        _operations.cross_entropy_backward(
            engine,
            one,
            state,
            logits,
            target,
            weight,
            sample_weight,
            groups=None,
            axis=1,
            reduction="sum",
            options=options,
            shard=split.shard,
            out=logits,
        )
    return losses, state[-1]


def mean_factor(denominator: Data) -> Data:
    """Returns `1 / denominator`, and 0 for a mean over nothing."""
    return (denominator != 0) / (denominator + (denominator == 0))
