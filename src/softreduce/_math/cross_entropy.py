"""Cross-entropy along a line of logits.

With `q` the weighted, smoothed target, a row's loss is `sum(q) * log(1 + rest) - sum(q * gap)`. Neither term is
negative, so nothing cancels. A class id without smoothing is *one-hot*: `q` is then 1 at one place, and the class's
weight multiplies the whole row.
"""

import math
from typing import Literal, NamedTuple, TypeAlias

from .._program import (
    Elements,
    Line,
    Lookup,
    PerLine,
    PerPosition,
    PrecisePerLine,
    Record,
    Scalar,
    Symbol,
    Total,
    merge_exponentials,
    program,
)
from .softmax import log_mass

_BAD_ID = "target holds a value that is neither a class id nor ignore_index"


class Options(NamedTuple):
    """An option that is off is None, and costs nothing."""

    ignore_index: int
    classes: int
    scale: float  # Of the logits: 1 / temperature.
    first_class: int | None = None  # Of a shard.
    smoothing: float | None = None
    softcap: float | None = None
    z_loss: float | None = None
    needs_mass: bool = False  # A row with no target mass does not count.


_Fields: TypeAlias = tuple[Symbol, Symbol, Symbol, Symbol]  # Of a record, which `_conclude` describes.


class _Row(NamedTuple):
    """All that the loss needs of a row of logits."""

    peak: Symbol
    rest: Symbol
    mass: Symbol  # sum(q)
    gaps: Symbol  # sum(q * gap)


def _capped(line: Line, logits: Symbol, options: Options) -> tuple[Symbol, float]:
    """Returns the logits after the softcap, and the scale that they still need."""
    if options.softcap is None:
        return logits, options.scale
    is_finite = logits.abs() < math.inf
    inside = logits.where(is_finite, 0) if line.is_differentiated else logits
    return (line.tanh(inside, options.scale / options.softcap) * options.softcap).where(is_finite, logits), 1.0


def _is_class(line: Line, ids: Symbol, options: Options) -> Symbol:
    return line.position == line.as_position(ids if options.first_class is None else ids - options.first_class)


def _smoothed(
    line: Line, ids: Symbol | None, target: Symbol | None, weight: Symbol | None, like: Symbol, options: Options
) -> Symbol:
    """Returns `q`, for a class id or for probabilities."""
    given = target if ids is None else _is_class(line, ids, options)
    assert given is not None
    q = given.to(like.dtype)
    if options.smoothing is not None:
        q = q * (1 - options.smoothing) + options.smoothing / line.wide(options.classes).clamp_min(1)
    return q if weight is None else q * weight


def _is_one_hot(ids: object, options: Options) -> bool:
    return ids is not None and options.smoothing is None


def _is_kept(ids: Symbol, options: Options) -> Symbol:
    return ids != options.ignore_index


def _counts(ids: Symbol | None, sample_weight: Symbol | None, options: Options) -> Symbol | None:
    """Returns whether the row counts, or None if all do. One that does not may hold anything."""
    if ids is None:
        return None if sample_weight is None else sample_weight != 0
    return _is_kept(ids, options) if sample_weight is None else _is_kept(ids, options) & (sample_weight != 0)


def _share(line: Line, mass: Symbol, ids: Symbol | None, class_weights: Symbol | None, options: Options) -> Symbol:
    """Returns the row's share of the mean's denominator, before its sample weight."""
    if ids is None:
        return (mass != 0).to(mass.dtype) if options.needs_mass else line.wide(1.0).to(mass.dtype)
    is_class = (ids >= 0) & (ids < options.classes) & _is_kept(ids, options)
    if class_weights is None:
        return is_class.to(mass.dtype)
    return line.lookup(class_weights, ids.where(is_class, 0)).where(is_class, 0)


def _times(line: Line, weight: Symbol, value: Symbol) -> Symbol:
    """Returns 0 for a weight of 0, whatever the value. Under autograd, `_finite_if_unused` sees to that."""
    return weight * value if line.is_differentiated else (weight * value).masked_fill(weight == 0, 0)


def _logsumexp(peak: Symbol, logarithm: Symbol, options: Options) -> Symbol:
    return logarithm + (peak if options.softcap is not None else peak * options.scale)


def _summarise(
    line: Line, logits: Symbol, ids: Symbol | None, target: Symbol | None, weight: Symbol | None, options: Options
) -> _Row:
    z, scale = _capped(line, logits, options)
    exponentials = line.exponentials(z, scale, for_log=True)
    if not _is_one_hot(ids, options):
        q = _smoothed(line, ids, target, weight, z, options)
        return _Row(exponentials.peak, exponentials.rest(), line.sum(q), exponentials.sum_of_gaps(q))
    assert ids is not None
    is_class = _is_class(line, ids, options)
    gap = exponentials.sum_of_gaps(is_class)
    mass = line.wide(1.0).to(z.dtype) if options.first_class is None else line.sum(is_class.to(z.dtype))
    # Only where the class is the peak can the loss be nearly 0, and there the others' sum is exactly the rest.
    rest = exponentials.mass(only=is_class.logical_not()) + (mass * line.exp(gap) - 1)
    return _Row(exponentials.peak, rest.masked_fill(rest < 0, 0), mass, gap)


def _conclude(
    line: Line,
    row: _Row,
    ids: Symbol | None,
    class_weights: Symbol | None,
    sample_weight: Symbol | None,
    options: Options,
) -> tuple[Symbol, _Fields]:
    """Returns the row's loss, and the record from which the mean and the gradient follow.

    The record has the row's share of the denominator, its peak and rest, and its mass. A one-hot row has the power of
    its class in place of the mass, or -1 if that class is absent.
    """
    share, logarithm = _share(line, row.mass, ids, class_weights, options), log_mass(line, row.peak, row.rest)
    if _is_one_hot(ids, options):
        loss = _times(line, share, logarithm - row.gaps)
    else:
        loss = _times(line, row.mass, logarithm) - row.gaps
    if options.z_loss is not None:
        logsumexp = _logsumexp(row.peak, logarithm, options)
        loss = loss + _times(line, share, logsumexp * logsumexp * options.z_loss)
    if ids is not None:
        line.refuse(_is_kept(ids, options) & ((ids < 0) | (ids >= options.classes)))
        loss = loss.where(_is_kept(ids, options), 0)
    if sample_weight is not None:
        loss, share = _times(line, sample_weight, loss), sample_weight * share
    if not _is_one_hot(ids, options):
        return loss, (share, row.peak, row.rest, row.mass)
    return loss, (share, row.peak, row.rest, line.exp(row.gaps).masked_fill(row.gaps == -math.inf, -1))


def _finite_if_unused(line: Line, logits: Symbol, is_used: Symbol, counts: Symbol | None) -> Symbol:
    """Finite logits stay in a row that adds nothing, for the gradients of its target and weights."""
    return logits.where((is_used if counts is None else is_used & counts) | (logits.abs() < math.inf), 0)


def _reduced(line: Line, losses: Symbol, denominator: Symbol, reduction: str) -> tuple[Symbol | None, Symbol | None]:
    """Returns the rows' losses, or else their sum or mean. A mean over nothing is 0."""
    if reduction != "mean":
        return (losses, None) if reduction == "none" else (None, line.total(losses))
    return None, (line.total(losses) / denominator.masked_fill(denominator == 0, 1)).masked_fill(denominator == 0, 0)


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
) -> tuple[PrecisePerLine | None, Total | None, Total | None, Record | None, Elements | None]:
    """Takes `ids` or `target`. `weight` and `class_weights` are the same, except that a shard has part of the first.

    Returns what `_reduced` does. For a gradient that comes later, the denominator and the record follow. One that
    comes now, in the same visit to each row, is that of the result's sum.
    """
    counts = _counts(ids, sample_weight, options)
    if counts is not None:
        line.needed_only_if(counts)
    if line.is_differentiated:
        magnitude = line.sum(_smoothed(line, ids, target, weight, logits, options).abs().detach())
        is_used = magnitude != 0
        if options.z_loss is not None:
            is_used = is_used | (_share(line, magnitude, ids, class_weights, options) != 0)
        logits = _finite_if_unused(line, logits, is_used, counts)
    row = _summarise(line, logits, ids, target, weight, options)
    losses, record = _conclude(line, row, ids, class_weights, sample_weight, options)
    denominator = line.total(record[0])
    each, total = _reduced(line, losses, denominator, reduction)
    if gradient_comes == "later":
        return each, total, None if reduction == "none" else denominator, record, None
    if gradient_comes == "never":
        return each, total, None, None, None
    weights, divisor = (weight, class_weights, sample_weight), denominator if reduction == "mean" else None
    slopes, _ = _slopes(line, logits, ids, target, *weights, record, line.wide(1.0), divisor, options)
    return each, total, None, None, slopes


def _upstream(line: Line, weight: Symbol, grad: Symbol, denominator: Symbol | None) -> tuple[Symbol, Symbol]:
    """Returns what multiplies a row's slopes, and whether the row counts."""
    if denominator is None:
        return weight * grad, weight != 0
    # The inverse of a tiny denominator would overflow, so the equally tiny weights take part of it.
    lift = line.wide(2.0**64).where(denominator.abs() < 1e-20, 1)
    return (weight * lift) * (grad / (denominator * lift)), (weight != 0) & (denominator != 0)


def _z_slope(line: Line, peak: Symbol, rest: Symbol, options: Options) -> Symbol:
    """Returns the slope of the z-loss along the logsumexp."""
    assert options.z_loss is not None
    return 2 * options.z_loss * _logsumexp(peak, log_mass(line, peak, rest), options).masked_fill(peak == -math.inf, 0)


def _through_softcap(slope: Symbol, z: Symbol, options: Options) -> Symbol:
    if options.softcap is None:
        return slope
    bend = z * (1 / options.softcap)
    return (slope * (1 - bend) * (1 + bend)).masked_fill(slope == 0, 0)


def _one_hot_slopes(
    line: Line, logits: Symbol, ids: Symbol, record: _Fields, grad: Symbol, denominator: Symbol | None, options: Options
) -> tuple[Symbol, Symbol]:
    weight, peak, rest, class_power = record
    factor, counts = _upstream(line, weight, grad, denominator)
    factor = factor * options.scale / (rest.masked_fill(peak == math.inf, math.nan) + 1)
    # Where the class is the peak, `probability - 1` would cancel.
    at_class, elsewhere = (-rest).where(class_power == 1, class_power - (rest + 1)), factor
    if options.z_loss is not None:
        z_slope = _z_slope(line, peak, rest, options)
        at_class, elsewhere = at_class + z_slope * class_power, factor * (1 + z_slope)
    at_class = at_class.masked_fill(class_power < 0, 0) * factor
    z, scale = _capped(line, logits, options)
    power = line.exp(z - peak.masked_fill(peak == -math.inf, 0), scale)
    slope = (power * elsewhere).masked_fill(_is_class(line, ids, options), at_class)
    return _through_softcap(slope, z, options).where(counts, 0), counts


def _slopes(
    line: Line,
    logits: Symbol,
    ids: Symbol | None,
    target: Symbol | None,
    weight: Symbol | None,
    class_weights: Symbol | None,
    sample_weight: Symbol | None,
    record: _Fields,
    grad: Symbol,
    denominator: Symbol | None,
    options: Options,
) -> tuple[Symbol, Symbol]:
    """Returns `sum(q) * softmax - q` times the upstream gradient, and whether the row counts."""
    if ids is not None and _is_one_hot(ids, options):
        return _one_hot_slopes(line, logits, ids, record, grad, denominator, options)
    _, peak, rest, mass = record
    is_kept = line.wide(1.0).to(mass.dtype) if ids is None else _is_kept(ids, options).to(mass.dtype)
    factor, counts = _upstream(line, is_kept if sample_weight is None else is_kept * sample_weight, grad, denominator)
    z_slope: Symbol | None = None
    if options.z_loss is not None:
        z_slope = _times(line, _share(line, mass, ids, class_weights, options), _z_slope(line, peak, rest, options))
    total = mass if z_slope is None else mass + z_slope
    rest = rest.masked_fill(peak == math.inf, math.nan).where(total != 0, 0)  # A row with no mass may hold anything.
    inverse, shift = 1 / (rest + 1), peak.masked_fill(peak == -math.inf, 0)
    z, scale = _capped(line, logits, options)
    q = _smoothed(line, ids, target, weight, z, options)
    slope = (line.exp(z - shift, scale) * (total * inverse)).where(total != 0, 0) - q
    others = mass - q if z_slope is None else mass - q + z_slope
    slope = slope.masked_fill(z == shift, (others - q * rest) * inverse)  # At the peak, the terms would cancel.
    slope = (slope * (factor * options.scale)).where(counts & (z != -math.inf), 0)
    return _through_softcap(slope, z, options), counts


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
    grad, weights = row_grad if total_grad is None else total_grad, (weight, class_weights, sample_weight)
    assert grad is not None
    slopes, counts = _slopes(line, logits, ids, target, *weights, record, grad, denominator, options)
    line.needed_only_if(counts)
    return slopes


@program
def summary(
    line: Line,
    logits: Elements,
    ids: PerLine | None,
    target: Elements | None,
    weight: PerPosition | None,
    options: Options,
) -> Record:
    """Returns what stands for one shard's classes of a row."""
    return _summarise(line, logits, ids, target, weight, options)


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
    row = _Row(peak, rest, line.sum(masses), line.sum(gaps + _times(line, masses, drops)))
    losses, record = _conclude(line, row, ids, class_weights, sample_weight, options)
    denominator = line.total(record[0])
    return *_reduced(line, losses, denominator, reduction), denominator, record
