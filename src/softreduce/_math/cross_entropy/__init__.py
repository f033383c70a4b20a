"""The programs of cross-entropy. `rows` has one row's loss, `slopes` its derivatives, and `focal` its damping."""

from typing import Literal

from ..._program import (
    Elements,
    Line,
    Lookup,
    PerLine,
    PerPosition,
    PrecisePerLine,
    Record,
    Scalar,
    Total,
    merge_exponentials,
    program,
)
from .rows import (
    Options,
    Row,
    available,
    conclude,
    finite_if_unused,
    has_focal_sums,
    reduced,
    row_counts,
    share_of,
    smoothed,
    summarise,
    times,
)
from .slopes import Labels, bend_of, curvature_of, slopes_of, target_slopes_of

_BAD_ID = "target holds a value that is neither a class id nor ignore_index"


@program(refusal=_BAD_ID)
def loss(
    line: Line,
    logits: Elements,
    ids: PerLine | None,
    target: Elements | None,
    weight: PerPosition | None,
    class_weights: Lookup | None,
    sample_weight: PerLine | None,
    options: Options,
    reduction: str,
    gradient_comes: Literal["now", "later", "never"],
    with_denominator: bool,
) -> tuple[PrecisePerLine | None, Total | None, Total | None, Record | None, Elements | None]:
    """Takes `ids` or `target`. `weight` and `class_weights` are the same, except that a shard has part of the first.

    Returns what `reduced` does. The denominator follows, and for a gradient that comes later, the record. One that
    comes now, in the same visit to each row, is that of the result's sum.
    """
    logits, target = available(logits, target, options)
    counts = row_counts(ids, sample_weight, options)
    if counts is not None:
        line.needed_only_if(counts)
    if line.is_differentiated:
        magnitude = line.sum(smoothed(line, ids, target, weight, logits, options).abs().detach())
        is_used = magnitude != 0
        if options.z_loss is not None:
            is_used = is_used | (share_of(line, magnitude, ids, class_weights, options) != 0)
        logits = finite_if_unused(line, logits, is_used, counts)
    row = summarise(line, logits, ids, target, weight, options)
    losses, record = conclude(line, row, ids, class_weights, sample_weight, options)
    denominator = line.total(record[0])
    each, total = reduced(line, losses, denominator, reduction)
    wanted = denominator if with_denominator else None
    if gradient_comes != "now":
        return each, total, wanted, record if gradient_comes == "later" else None, None
    labels = Labels(ids, target, weight, class_weights, sample_weight)
    divisor = denominator if reduction == "mean" else None
    slopes, _ = slopes_of(line, logits, labels, record, line.wide(1.0), divisor, options)
    return each, total, wanted, None, slopes


@program
def gradient(
    line: Line,
    logits: Elements,
    ids: PerLine | None,
    target: Elements | None,
    weight: PerPosition | None,
    class_weights: Lookup | None,
    sample_weight: PerLine | None,
    record: Record,
    row_grad: PerLine | None,
    total_grad: Scalar | None,
    denominator: Scalar | None,
    options: Options,
) -> Elements:
    """Takes the upstream gradient of each row or of their total, and for a mean its denominator."""
    logits, target = available(logits, target, options)
    labels = Labels(ids, target, weight, class_weights, sample_weight)
    grad = row_grad if total_grad is None else total_grad
    assert grad is not None
    slopes, counts = slopes_of(line, logits, labels, record, grad, denominator, options)
    line.needed_only_if(counts)
    return slopes


@program(refusal=_BAD_ID)
def derivative(
    line: Line,
    logits: Elements,
    ids: PerLine | None,
    target: Elements | None,
    weight: PerPosition | None,
    class_weights: Lookup | None,
    sample_weight: PerLine | None,
    row_grad: PerLine | None,
    total_grad: Scalar | None,
    direction: Elements | None,
    options: Options,
    reduction: str,
    kind: Literal["gradient", "target gradient", "tangent", "curvature"],
) -> tuple[PrecisePerLine | None, Total | None, Elements | None]:
    """Needs no record. A tangent is the loss's change along `direction`, and a curvature is the gradient's."""
    labels = Labels(ids, target, weight, class_weights, sample_weight)
    row = summarise(line, logits, ids, target, weight, options)
    record = conclude(line, row, ids, class_weights, sample_weight, options)[1]
    grad = row_grad if total_grad is None else total_grad
    if grad is None:
        grad = line.wide(1.0)
    denominator = line.total(record[0]) if reduction == "mean" else None
    if kind == "target gradient":
        return None, None, target_slopes_of(line, logits, labels, row, grad, denominator, options)
    slopes, _ = slopes_of(line, logits, labels, record, grad, denominator, options)
    if direction is None:
        return None, None, slopes
    if kind == "tangent":
        tangents = line.sum(times(line, slopes, direction))
        return (tangents, None, None) if reduction == "none" else (None, line.total(tangents), None)
    curved = curvature_of(line, logits, direction, labels, row, grad, denominator, options)
    return None, None, curved if options.softcap is None else curved + bend_of(line, logits, slopes, direction, options)


@program
def summary(
    line: Line,
    logits: Elements,
    ids: PerLine | None,
    target: Elements | None,
    weight: PerPosition | None,
    whole: Record | None,
    options: Options,
) -> Record:
    """Returns what stands for one shard's classes of a row."""
    return summarise(line, logits, ids, target, weight, options, whole)


@program(refusal=_BAD_ID)
def loss_from_summaries(
    line: Line,
    peaks: Elements,
    rests: Elements,
    masses: Elements,
    gaps: Elements,
    ids: PerLine | None,
    class_weights: Lookup | None,
    sample_weight: PerLine | None,
    options: Options,
    reduction: str,
) -> tuple[PrecisePerLine | None, Total | None, Total, Record]:
    """Runs along the shards, and gives the results of `loss` for a gradient that comes later."""
    scale = 1.0 if options.softcap is not None else options.scale
    peak, rest, drops = merge_exponentials(line, peaks, rests, scale)
    gaps = gaps if has_focal_sums(ids, options) else gaps + times(line, masses, drops)
    row = Row(peak, rest, line.sum(masses), line.sum(gaps))
    losses, record = conclude(line, row, ids, class_weights, sample_weight, options)
    denominator = line.total(record[0])
    return *reduced(line, losses, denominator, reduction), denominator, record
