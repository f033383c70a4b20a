"""The derivatives of a row's loss, from its record."""

import math
from typing import NamedTuple

from ..._program import Line, Symbol
from ..softmax import log_mass
from .focal import focus_of, least_normal
from .rows import (
    Fields,
    Options,
    Row,
    capped,
    is_at_class,
    is_kept,
    is_one_hot,
    logsumexp_of,
    share_of,
    smoothed,
    times,
)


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
    return (
        2 * options.z_loss * logsumexp_of(peak, log_mass(line, peak, rest), options).masked_fill(peak == -math.inf, 0)
    )


def through_softcap(slope: Symbol, z: Symbol, options: Options) -> Symbol:
    if options.softcap is None:
        return slope
    bend = z * (1 / options.softcap)
    return (slope * (1 - bend) * (1 + bend)).masked_fill(slope == 0, 0)


def one_hot_slopes(
    line: Line, logits: Symbol, ids: Symbol, record: Fields, grad: Symbol, denominator: Symbol | None, options: Options
) -> tuple[Symbol, Symbol]:
    weight, peak, rest, class_power = record
    factor, counts = _upstream(line, weight, grad, denominator)
    factor = factor * options.scale / (rest.masked_fill(peak == math.inf, math.nan) + 1)
    # Where the class is the peak, `probability - 1` would cancel.
    at_class, elsewhere = (-rest).where(class_power == 1, class_power - (rest + 1)), factor
    if options.focal_gamma is not None:
        surprisal = line.log1p(rest) - line.log(class_power.clamp_min(least_normal(line, rest)))
        steepness = focus_of(line, class_power.clamp_min(0), rest, surprisal, options.focal_gamma).steepness
        at_class, elsewhere = at_class * steepness, factor * steepness
    if options.z_loss is not None:
        z_slope = _z_slope(line, peak, rest, options)
        at_class, elsewhere = at_class + z_slope * class_power, elsewhere + factor * z_slope
    at_class = at_class.masked_fill(class_power < 0, 0) * factor
    z, scale = capped(line, logits, options)
    power = line.exp(z - peak.masked_fill(peak == -math.inf, 0), scale)
    slope = (power * elsewhere).masked_fill(is_at_class(line, ids, options), at_class)
    return through_softcap(slope, z, options).where(counts, 0), counts


class Labels(NamedTuple):
    """A program's operands beside the logits."""

    ids: Symbol | None
    target: Symbol | None
    weight: Symbol | None
    class_weights: Symbol | None
    sample_weight: Symbol | None


def _row_weight(line: Line, labels: Labels, like: Symbol, options: Options) -> Symbol:
    kept = line.wide(1.0).to(like.dtype) if labels.ids is None else is_kept(labels.ids, options).to(like.dtype)
    return kept if labels.sample_weight is None else kept * labels.sample_weight


def slopes_of(
    line: Line,
    logits: Symbol,
    labels: Labels,
    record: Fields,
    grad: Symbol,
    denominator: Symbol | None,
    options: Options,
) -> tuple[Symbol, Symbol]:
    """Returns `sum(q) * softmax - q` times the upstream gradient, and whether the row counts."""
    ids, target, weight, class_weights, _ = labels
    if ids is not None and is_one_hot(ids, options):
        return one_hot_slopes(line, logits, ids, record, grad, denominator, options)
    _, peak, rest, mass = record
    factor, counts = _upstream(line, _row_weight(line, labels, mass, options), grad, denominator)
    z_slope: Symbol | None = None
    if options.z_loss is not None:
        z_slope = times(line, share_of(line, mass, ids, class_weights, options), _z_slope(line, peak, rest, options))
    total = mass if z_slope is None else mass + z_slope
    rest = rest.masked_fill(peak == math.inf, math.nan).where(total != 0, 0)  # A row with no mass may hold anything.
    inverse, shift = 1 / (rest + 1), peak.masked_fill(peak == -math.inf, 0)
    z, scale = capped(line, logits, options)
    q = smoothed(line, ids, target, weight, z, options)
    if options.focal_gamma is not None:
        surprisal = line.log1p(record[2]) - (z - shift) * scale
        q = times(
            line, q, focus_of(line, line.exp(z - shift, scale), record[2], surprisal, options.focal_gamma).steepness
        )
    slope = (line.exp(z - shift, scale) * (total * inverse)).where(total != 0, 0) - q
    others = mass - q if z_slope is None else mass - q + z_slope
    slope = slope.masked_fill(z == shift, (others - q * rest) * inverse)  # At the peak, the terms would cancel.
    slope = (slope * (factor * options.scale)).where(counts & (z != -math.inf), 0)
    return through_softcap(slope, z, options), counts


def target_slopes_of(
    line: Line, logits: Symbol, labels: Labels, row: Row, grad: Symbol, denominator: Symbol | None, options: Options
) -> Symbol:
    """Returns the gradient of a target of probabilities. An absent class that has no mass adds no infinity."""
    factor, counts = _upstream(line, _row_weight(line, labels, row.mass, options), grad, denominator)
    z, scale = capped(line, logits, options)
    exponentials = line.exponentials(z, scale, for_log=True)
    has_no_mass = smoothed(line, None, labels.target, labels.weight, z, options) == 0
    slope = log_mass(line, row.peak, row.rest) - exponentials.gap.masked_fill(
        (exponentials.gap == -math.inf) & has_no_mass, 0
    )
    if options.focal_gamma is not None:
        slope = slope * focus_of(line, exponentials.power, row.rest, slope, options.focal_gamma).damping
    slope = slope * (factor if options.smoothing is None else factor * (1 - options.smoothing))
    return (slope if labels.weight is None else times(line, labels.weight, slope)).where(counts, 0)


def curvature_of(
    line: Line,
    logits: Symbol,
    direction: Symbol,
    labels: Labels,
    row: Row,
    grad: Symbol,
    denominator: Symbol | None,
    options: Options,
) -> Symbol:
    """Returns the Hessian times `direction`, but for the part that the softcap's own bend adds. It is not focal."""
    factor, counts = _upstream(line, _row_weight(line, labels, row.mass, options), grad, denominator)
    share = share_of(line, row.mass, labels.ids, labels.class_weights, options)
    z, scale = capped(line, logits, options)
    power = line.exponentials(z, scale, for_log=True).power
    moved = through_softcap(direction.masked_fill(power == 0, 0), z, options)
    inverse, total = 1 / (row.rest + 1), share if is_one_hot(labels.ids, options) else row.mass
    mean = line.sum(power * moved) * inverse
    change = (moved - mean) * total
    if options.z_loss is not None:
        change = (
            change + ((moved - mean) * _z_slope(line, row.peak, row.rest, options) + 2 * options.z_loss * mean) * share
        )
    curved = power * change * (inverse * factor * options.scale * options.scale)
    return through_softcap(curved, z, options).where(counts & ((total != 0) | (share != 0)), 0)


def bend_of(line: Line, logits: Symbol, slopes: Symbol, direction: Symbol, options: Options) -> Symbol:
    """Returns that part, from the gradient."""
    assert options.softcap is not None
    rate = -2 * options.scale / (options.softcap * options.softcap)
    return times(line, slopes, capped(line, logits, options)[0] * rate * direction)
