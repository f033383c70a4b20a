"""The operations on linear heads. Each hands `project` what it does to rows, and returns two results and gradients."""

from typing import Any, TypeAlias

from .. import _operations
from .._types import Data, Head, Linear, LossOptions
from .projection import Job, project

Outcome: TypeAlias = tuple[Data, Data, list[Data | None]]


def _kept(job: Job, target: Data, weight: Data, options: LossOptions) -> Data:
    classes = job.split.shard.classes if job.split else weight.shape[0]
    return job.backend.checked_ids(target, classes, "target", options.ignore_index) != options.ignore_index


def _factors(job: Job, counted: Data | None, sample_weight: Data | None) -> Data | None:
    """Returns what multiplies each row's gradient. With an upstream gradient, the results go unused."""
    if job.upstream is None:
        return sample_weight
    grad = job.upstream if counted is None else job.backend.where(counted, job.upstream, 0)
    return job.backend.astype(grad if sample_weight is None else sample_weight * grad, job.real)


def _total(job: Job, x: Data) -> Data:
    return job.backend.astype(x.sum(dtype=job.backend.widest_float(x)), job.real)


def cross_entropy(job: Job, head: Head[Data], summed: bool, options: LossOptions) -> Outcome[Data]:
    """Returns the loss, summed or of each row, and the mean's denominator."""
    backend, (hidden, weight, bias, target, class_weight, sample_weight) = job.backend, head
    is_soft = target.ndim == hidden.ndim
    counted = None if is_soft else _kept(job, target, weight, options)
    if sample_weight is not None:
        counted = sample_weight != 0 if counted is None else counted & (sample_weight != 0)
    factors = _factors(job, counted, sample_weight)
    losses = backend.zeros(hidden, hidden.shape[:-1], job.real)
    denominator = backend.zeros(hidden, (), backend.widest_float(hidden))

    def operate(at: Any, logits: Data) -> None:
        operands = (logits, target[at], class_weight, None if factors is None else factors[at])
        if job.split is None:
            losses[at], part = _operations.loss_of_chunk(job.engine, *operands, options, with_gradient=any(job.wanted))
        else:
            losses[at], part = _loss_of_shard(job, operands, options)
        denominator[...] += part

    gradients = project(job, [Linear(hidden, weight, bias)], counted, operate, is_soft * target.itemsize)
    return _total(job, losses) if summed else losses, backend.astype(denominator, job.real), gradients


def _loss_of_shard(job: Job, operands: tuple[Any, Any, Any, Any], options: LossOptions) -> tuple[Any, Any]:
    """`loss_of_chunk` in two visits, between which the ranks exchange their summaries."""
    assert job.split is not None
    losses, state = _operations.loss_of_shards(job.engine, *operands, 1, "none", options, job.split)
    if any(job.wanted):
        one = job.backend.zeros(state, (), job.real) + 1
        settings: dict[str, Any] = {"groups": None, "axis": 1, "reduction": "sum", "options": options}
        _operations.cross_entropy_backward(
            job.engine, one, state, *operands, **settings, shard=job.split.shard, out=operands[0]
        )
    return losses, state[-1]


def token_statistics(job: Job, linear: Linear[Data], target: Data, options: LossOptions) -> Outcome[Data]:
    """Returns each token's log-probability and entropy, stacked; and its best class."""
    backend, counted = job.backend, _kept(job, target, linear.weight, options)
    floats = backend.zeros(linear.hidden, (2, *target.shape), job.real)
    best = backend.zeros(linear.hidden, target.shape, backend.int64)
    best[...] = options.ignore_index
    grads = _factors(job, counted, None)

    def operate(at: Any, logits: Data) -> None:
        *results, record = _operations.token_statistics(job.engine, logits, target[at], options, job.split)
        floats[0][at], floats[1][at], best[at] = (each.reshape(-1) for each in results)
        if grads is not None:
            of_rows = grads[(slice(None), *at)]
            _operations.replace_by_token_gradient(job.engine, logits, target[at], record, of_rows, options, job.split)

    return floats, best, project(job, [linear], counted, operate)


def kl_divergence(
    job: Job, first: Linear[Data], second: Linear[Data], sample_weight: Data | None, summed: bool, scale: float
) -> Outcome[Data]:
    """Returns the divergence, summed or of each row, and the mean's denominator."""
    backend, counted = job.backend, None if sample_weight is None else sample_weight != 0
    results = backend.zeros(first.hidden, first.hidden.shape[:-1], job.real)
    shares = results + 1 if sample_weight is None else sample_weight
    factors, wanted = _factors(job, counted, shares), [any(job.wanted[:3]), any(job.wanted[3:])]
    assert factors is not None

    def operate(at: Any, x: Data, y: Data) -> None:
        options: dict[str, Any] = {"mask": None, "axis": 1, "scale": scale, "share": 0.0}
        format = _operations.precise_format(x)
        found, state = _operations.divergence(job.engine, x, y, **options, format=format, with_state=True)
        results[at] = backend.where(shares[at] != 0, found.reshape(-1), 0) * shares[at]
        if any(wanted):
            _operations.divergence_backward(
                job.engine, factors[at], x, y, **options, wanted=wanted, state=state, out=[x, y]
            )

    gradients = project(job, [first, second], counted, operate)
    return _total(job, results) if summed else results, _total(job, shares), gradients


def mean_factor(denominator: Data) -> Data:
    """Returns `1 / denominator`, and 0 for a mean over nothing."""
    return (denominator != 0) / (denominator + (denominator == 0))
