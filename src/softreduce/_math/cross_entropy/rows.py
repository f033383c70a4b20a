"""Cross-entropy along a line of logits.

With `q` the weighted, smoothed target, a row's loss is `sum(q) * log(1 + rest) - sum(q * gap)`. Neither term is
negative, so nothing cancels. A class id without smoothing is *one-hot*: `q` is then 1 at one place, and the class's
weight multiplies the whole row.
"""

import math
from typing import NamedTuple, TypeAlias

from ..._program import Line, Symbol
from ..softmax import log_mass
from .focal import focus_of


class Options(NamedTuple):
    """An option that is off is None, and costs nothing."""

    ignore_index: int
    classes: int
    scale: float  # Of the logits: 1 / temperature.
    first_class: int | None = None  # Of a shard.
    smoothing: float | None = None
    softcap: float | None = None
    z_loss: float | None = None
    focal_gamma: float | None = None
    is_grouped: bool = False  # A row with no target mass does not count then.


Fields: TypeAlias = tuple[Symbol, Symbol, Symbol, Symbol]  # Of a record, which `conclude` describes.


class Row(NamedTuple):
    """All that the loss needs of a row of logits.

    For a focal loss that is not one-hot, the mass is that of `q * steepness`, and the gaps are the loss, negated.
    """

    peak: Symbol
    rest: Symbol
    mass: Symbol  # sum(q)
    gaps: Symbol  # sum(q * gap)


def capped(line: Line, logits: Symbol, options: Options) -> tuple[Symbol, float]:
    """Returns the logits after the softcap, and the scale that they still need."""
    if options.softcap is None:
        return logits, options.scale
    is_finite = logits.abs() < math.inf
    inside = logits.where(is_finite, 0) if line.is_differentiated else logits
    return (line.tanh(inside, options.scale / options.softcap) * options.softcap).where(is_finite, logits), 1.0


def available(logits: Symbol, target: Symbol | None, options: Options) -> tuple[Symbol, Symbol | None]:
    """Within groups, a target of -inf marks an element that is left out."""
    if target is None or not options.is_grouped:
        return logits, target
    target = target.to(logits.dtype)
    return logits.masked_fill(target == -math.inf, -math.inf), target.masked_fill(target == -math.inf, 0)


def is_at_class(line: Line, ids: Symbol, options: Options) -> Symbol:
    return line.position == line.as_position(ids if options.first_class is None else ids - options.first_class)


def smoothed(
    line: Line, ids: Symbol | None, target: Symbol | None, weight: Symbol | None, like: Symbol, options: Options
) -> Symbol:
    """Returns `q`, for a class id or for probabilities."""
    given = target if ids is None else is_at_class(line, ids, options)
    assert given is not None
    q = given.to(like.dtype)
    if options.smoothing is not None:
        q = q * (1 - options.smoothing) + options.smoothing / line.wide(options.classes).clamp_min(1)
    return q if weight is None else q * weight


def is_one_hot(ids: object, options: Options) -> bool:
    return ids is not None and options.smoothing is None


def has_focal_sums(ids: object, options: Options) -> bool:
    """Whether a row's sums depend on the peak and the rest of the whole row."""
    return options.focal_gamma is not None and not is_one_hot(ids, options)


def is_kept(ids: Symbol, options: Options) -> Symbol:
    return ids != options.ignore_index


def row_counts(ids: Symbol | None, sample_weight: Symbol | None, options: Options) -> Symbol | None:
    """Returns whether the row counts, or None if all do. One that does not may hold anything."""
    if ids is None:
        return None if sample_weight is None else sample_weight != 0
    return is_kept(ids, options) if sample_weight is None else is_kept(ids, options) & (sample_weight != 0)


def share_of(line: Line, mass: Symbol, ids: Symbol | None, class_weights: Symbol | None, options: Options) -> Symbol:
    """Returns the row's share of the mean's denominator, before its sample weight."""
    if ids is None:
        return (mass != 0).to(mass.dtype) if options.is_grouped else line.wide(1.0).to(mass.dtype)
    is_class = (ids >= 0) & (ids < options.classes) & is_kept(ids, options)
    if class_weights is None:
        return is_class.to(mass.dtype)
    return line.lookup(class_weights, ids.where(is_class, 0)).where(is_class, 0)


def times(line: Line, weight: Symbol, value: Symbol) -> Symbol:
    """Returns 0 for a weight of 0, whatever the value. Under autograd, `finite_if_unused` sees to that."""
    return weight * value if line.is_differentiated else (weight * value).masked_fill(weight == 0, 0)


def logsumexp_of(peak: Symbol, logarithm: Symbol, options: Options) -> Symbol:
    return logarithm + (peak if options.softcap is not None else peak * options.scale)


def summarise(
    line: Line,
    logits: Symbol,
    ids: Symbol | None,
    target: Symbol | None,
    weight: Symbol | None,
    options: Options,
    whole: Fields | None = None,
) -> Row:
    """A shard's focal sums need the record of the `whole` row."""
    z, scale = capped(line, logits, options)
    exponentials = line.exponentials(z, scale, for_log=True)
    if not is_one_hot(ids, options):
        q = smoothed(line, ids, target, weight, z, options)
        if options.focal_gamma is None:
            return Row(exponentials.peak, exponentials.rest(), line.sum(q), exponentials.sum_of_gaps(q))
        peak, rest, gap, power = exponentials.peak, exponentials.rest(), exponentials.gap, exponentials.power
        if whole is not None:
            peak, rest = whole[1:3]
            shifted = z - peak.masked_fill(peak == -math.inf, 0)
            gap, power = shifted * scale, line.exp(shifted, scale)
        surprisal = log_mass(line, peak, rest) - gap.masked_fill((q == 0) & (gap == -math.inf), 0)
        damping, steepness = focus_of(line, power, rest, surprisal, options.focal_gamma)
        mass, loss = line.sum(times(line, q, steepness)), line.sum(times(line, q, damping * surprisal))
        return Row(exponentials.peak, exponentials.rest(), mass, -loss)
    assert ids is not None
    is_class = is_at_class(line, ids, options)
    gap = exponentials.sum_of_gaps(is_class)
    mass = line.wide(1.0).to(z.dtype) if options.first_class is None else line.sum(is_class.to(z.dtype))
    # Only where the class is the peak can the loss be nearly 0, and there the others' sum is exactly the rest.
    rest = exponentials.mass(only=is_class.logical_not()) + (mass * line.exp(gap) - 1)
    return Row(exponentials.peak, rest.masked_fill(rest < 0, 0), mass, gap)


def conclude(
    line: Line,
    row: Row,
    ids: Symbol | None,
    class_weights: Symbol | None,
    sample_weight: Symbol | None,
    options: Options,
) -> tuple[Symbol, Fields]:
    """Returns the row's loss, and the record from which the mean and the gradient follow.

    The record has the row's share of the denominator, its peak and rest, and its mass. A one-hot row has the power of
    its class in place of the mass, or -1 if that class is absent.
    """
    share, logarithm = share_of(line, row.mass, ids, class_weights, options), log_mass(line, row.peak, row.rest)
    if is_one_hot(ids, options):
        loss = logarithm - row.gaps
        if options.focal_gamma is not None:
            loss = loss * focus_of(line, line.exp(row.gaps), row.rest, loss, options.focal_gamma).damping
        loss = times(line, share, loss)
    elif options.focal_gamma is not None:
        loss = 0 - row.gaps
    else:
        loss = times(line, row.mass, logarithm) - row.gaps
    if options.z_loss is not None:
        logsumexp = logsumexp_of(row.peak, logarithm, options)
        loss = loss + times(line, share, logsumexp * logsumexp * options.z_loss)
    if ids is not None:
        line.refuse(is_kept(ids, options) & ((ids < 0) | (ids >= options.classes)))
        loss = loss.where(is_kept(ids, options), 0)
    if sample_weight is not None:
        loss, share = times(line, sample_weight, loss), sample_weight * share
    if not is_one_hot(ids, options):
        return loss, (share, row.peak, row.rest, row.mass)
    return loss, (share, row.peak, row.rest, line.exp(row.gaps).masked_fill(row.gaps == -math.inf, -1))


def finite_if_unused(line: Line, logits: Symbol, is_used: Symbol, counts: Symbol | None) -> Symbol:
    """Finite logits stay in a row that adds nothing, for the gradients of its target and weights."""
    return logits.where((is_used if counts is None else is_used & counts) | (logits.abs() < math.inf), 0)


def reduced(line: Line, losses: Symbol, denominator: Symbol, reduction: str) -> tuple[Symbol | None, Symbol | None]:
    """Returns the rows' losses, or else their sum or mean. A mean over nothing is 0."""
    if reduction != "mean":
        return (losses, None) if reduction == "none" else (None, line.total(losses))
    return None, (line.total(losses) / denominator.masked_fill(denominator == 0, 1)).masked_fill(denominator == 0, 0)
