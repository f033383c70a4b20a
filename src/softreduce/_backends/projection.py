"""The loss of a linear head and its gradients, from one chunk of logits at a time, for either backend."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import _operations
from .._engine import Engine
from .._shapes import ceil_div
from .._types import Array, DType, Head, LossOptions, Shard

if TYPE_CHECKING:
    from .protocol import Matrices

# The bytes of a chunk of logits, and the elements of a block of the weight, which bounds every temporary.
_ON_CPU = (96 * 2**20, 2**19)
_ON_DEVICE = (2**30, 2**26)
_MOST_ROWS = 4096


class Split(NamedTuple):
    """How the vocabulary is divided among ranks."""

    shard: Shard
    widest: int  # The most classes on any rank, so that all ranks cut the same chunks.
    exchange: Callable[[Array], Array]  # Stacks the summaries of all ranks.


def project(
    backend: "Matrices",
    engine: Engine,
    head: Head,
    options: LossOptions,
    dtype: DType,
    wanted: Sequence[bool],
    upstream: Array | None = None,
    split: Split | None = None,
) -> tuple[Array, Array, list[Array]]:
    """Returns each row's loss, the mean's denominator, and the `wanted` gradients of hidden, weight and bias.

    The products run in `dtype`. The gradients are those of `sum(upstream * losses)`, in at least float32.
    """
    hidden, weight, bias, target, class_weight, sample_weight = head
    (classes, width), rows, soft = weight.shape, tuple(hidden.shape[:-1]), target.ndim == hidden.ndim
    shard, widest, exchange = split or (Shard(0, classes), classes, lambda summary: summary[None])
    real = backend.float64 if dtype.itemsize == 8 else backend.float32
    counted = (
        None
        if soft
        else backend.checked_ids(target, shard.classes, "target", options.ignore_index) != options.ignore_index
    )
    if sample_weight is not None:
        counted = sample_weight != 0 if counted is None else counted & (sample_weight != 0)
    drops_rows = backend.drops_rows(hidden)
    coordinates = backend.coordinates(counted if drops_rows else None, rows, hidden)
    count = coordinates[0].shape[0]

    chunk_bytes, block_elements = _ON_CPU if backend.is_on_cpu(hidden) else _ON_DEVICE
    row_bytes = widest * (dtype.itemsize + soft * target.itemsize) + 4 * width * real.itemsize
    chunks = ceil_div(count, max(1, min(_MOST_ROWS, chunk_bytes // (row_bytes or 1))))
    span = max(256, block_elements // (width or 1) // 256 * 256)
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
        summaries = exchange(_operations.loss_summary(engine, logits, targets, class_weight, 1, options, shard))
        ids = None if soft else targets
        loss, state = _operations.loss_from_summaries(
            engine, summaries, ids, class_weight, factors, shard.classes, "none", options
        )
        losses[at] = loss
        denominator += state[-1]
        if not any(wanted):
            continue
        grad = backend.zeros(loss, loss.shape, real) + 1 if upstream is None else upstream[at]
        slopes = _operations.cross_entropy_backward(
            engine,
            grad,
            state,
            logits,
            targets,
            class_weight,
            factors,
            groups=None,
            axis=1,
            reduction="none",
            options=options,
            shard=shard,
            out=logits,
        )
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


def mean_factor(denominator: Array) -> Array:
    """Returns `1 / denominator`, and 0 for a mean over nothing."""
    return (denominator != 0) / (denominator + (denominator == 0))
