"""The operations on linear heads, on tensors, each with its formula on all the logits."""

from typing import Any

import torch
from torch import Tensor

from ... import _operations
from ..._types import Head, Linear, LossOptions
from .. import heads
from . import formulas, operands
from .chunked import ChunkedOperation, whole_logits
from .formulas import FORMULAS
from .indices import checked_ids
from .rules import detached

_LINEAR = "Tensor hidden, Tensor weight, Tensor? bias"
_OTHER = "Tensor other_hidden, Tensor other_weight, Tensor? other_bias"


def _without_ignored(linear: Linear[Tensor], target: Tensor, options: LossOptions) -> Linear[Tensor]:
    hidden, weight, bias = linear
    if target.ndim == hidden.ndim:
        return linear
    return Linear(hidden.masked_fill((target == options.ignore_index).unsqueeze(-1), 0), weight, bias)


def _loss_formula(dtype: torch.dtype, *given: Any) -> tuple[Tensor, Tensor]:
    target, class_weight, sample_weight, summed, options = given[3:]
    logits = whole_logits(_without_ignored(Linear(*given[:3]), target, options), dtype, sample_weight)
    loss, state = formulas.cross_entropy(
        logits,
        target,
        class_weight,
        sample_weight,
        groups=None,
        axis=logits.ndim - 1,
        reduction="sum" if summed else "none",
        options=options,
    )
    return loss, state[-1]


def _statistics_formula(dtype: torch.dtype, *given: Any) -> tuple[Tensor, Tensor]:
    target, options = given[3:]
    logits = whole_logits(_without_ignored(Linear(*given[:3]), target, options), dtype, None)
    ids = checked_ids(target, logits.shape[-1], "target", options.ignore_index).unsqueeze(-1)
    log_probs, entropy, best, _ = _operations.token_statistics(FORMULAS, logits, ids, options)
    return torch.stack([log_probs, entropy]).squeeze(-1), best.squeeze(-1)


def _divergence_formula(dtype: torch.dtype, *given: Any) -> tuple[Tensor, Tensor]:
    sample_weight, summed, scale = given[6:]
    x, y = (whole_logits(Linear(*each), dtype, sample_weight) for each in (given[:3], given[3:6]))
    results = _operations.divergence(FORMULAS, x, y, None, x.ndim - 1, scale, 0.0)[0].squeeze(-1)
    shares = torch.ones_like(results) if sample_weight is None else sample_weight.to(results.dtype)
    results = results.masked_fill((shares == 0) & (results == torch.inf), 0) * shares
    return results.sum() if summed else results, shares.sum()


LOSS = ChunkedOperation(
    "linear_cross_entropy",
    f"{_LINEAR}, Tensor target, Tensor? class_weight, Tensor? sample_weight, bool summed, LossOptions options",
    heads=1,
    in_chunks=lambda job, *given: heads.cross_entropy(job, Head(*given[:6]), *given[6:]),
    formula=_loss_formula,
    check=operands.linear_loss,
)
STATISTICS = ChunkedOperation(
    "linear_statistics",
    f"{_LINEAR}, Tensor target, LossOptions options",
    heads=1,
    in_chunks=lambda job, *given: heads.token_statistics(job, Linear(*given[:3]), *given[3:]),
    formula=_statistics_formula,
    check=operands.linear_statistics,
    second_dtype=torch.int64,
)
_DIVERGENCE = ChunkedOperation(
    "linear_divergence",
    f"{_LINEAR}, {_OTHER}, Tensor? sample_weight, bool summed, float scale",
    heads=2,
    in_chunks=lambda job, *given: heads.kl_divergence(job, Linear(*given[:3]), Linear(*given[3:6]), *given[6:]),
    formula=_divergence_formula,
    check=operands.linear_divergence,
)


def linear_loss(head: Head[Tensor], summed: bool, options: LossOptions) -> tuple[Tensor, Tensor]:
    return LOSS.forward(*LOSS.arguments(*head, summed, options, summed=summed))[:2]


def linear_loss_with_grad(head: Head[Tensor], summed: bool, options: LossOptions) -> heads.Outcome[Tensor]:
    wanted = [each is not None for each in head[:3]]
    arguments = (*LOSS.arguments(*map(detached, head), summed, options, summed=summed)[:-1], wanted)
    loss, denominator, *gradients = LOSS.forward(*arguments)
    if gradients[0].ndim == 1:  # The formula gives none.
        gradients = LOSS.backward(torch.ones_like(loss), *arguments)
    return loss, denominator, [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]


def linear_statistics(linear: Linear[Tensor], target: Tensor, options: LossOptions) -> tuple[Tensor, Tensor]:
    return STATISTICS.forward(*STATISTICS.arguments(*linear, target, options, summed=False))[:2]


def linear_divergence(
    first: Linear[Tensor], second: Linear[Tensor], sample_weight: Tensor | None, summed: bool, scale: float
) -> tuple[Tensor, Tensor]:
    return _DIVERGENCE.forward(*_DIVERGENCE.arguments(*first, *second, sample_weight, summed, scale, summed=summed))[:2]
