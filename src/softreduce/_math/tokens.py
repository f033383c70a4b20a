"""A token's log-probability, entropy and most likely class, along a line of logits that may be one shard of many."""

import math
from typing import NamedTuple, TypeAlias

from .._program import Elements, Line, PerLine, PrecisePerLine, Record, Symbol, merge_exponentials, program
from .cross_entropy.rows import Options, capped, is_at_class, is_kept, times
from .cross_entropy.slopes import one_hot_slopes, through_softcap
from .softmax import log_mass

# The log-probability, the entropy, the best class, and a record: the peak, the rest, the class's gap, the mean gap.
Statistics: TypeAlias = tuple[PrecisePerLine, PrecisePerLine, PerLine, Record]


class _Sums(NamedTuple):
    peak: Symbol
    rest: Symbol
    class_gap: Symbol
    power_gaps: Symbol


def _sums(line: Line, logits: Symbol, ids: Symbol, options: Options) -> _Sums:
    exponentials = line.exponentials(*capped(line, logits, options), for_log=True)
    class_gap = exponentials.sum_of_gaps(is_at_class(line, ids, options))
    return _Sums(exponentials.peak, exponentials.rest(), class_gap, exponentials.sum_of_power_gaps())


def _concluded(line: Line, sums: _Sums, best: Symbol, ids: Symbol, options: Options) -> Statistics:
    logarithm, mean_gap, counts = (
        log_mass(line, sums.peak, sums.rest),
        sums.power_gaps / (sums.rest + 1),
        is_kept(ids, options),
    )
    log_prob, entropy = (sums.class_gap - logarithm).where(counts, 0), (logarithm - mean_gap).where(counts, 0)
    return log_prob, entropy, best.where(counts, options.ignore_index), (*sums[:3], mean_gap)


@program
def statistics(line: Line, logits: Elements, ids: PerLine, options: Options) -> Statistics:
    _, best = line.first_extreme(logits.detach(), largest=True, empty=-math.inf, nowhere=options.classes)
    return _concluded(line, _sums(line, logits, ids, options), best, ids, options)


@program
def statistics_of_shard(
    line: Line, logits: Elements, ids: PerLine, options: Options
) -> tuple[Record, PrecisePerLine, PrecisePerLine, PerLine]:
    """Returns the sums, whether the shard has the class, its highest logit, and that logit's class."""
    assert options.first_class is not None
    highest, best = line.first_extreme(logits, largest=True, empty=-math.inf, nowhere=options.classes)
    has_class = line.sum(is_at_class(line, ids, options).to(logits.dtype))
    return _sums(line, logits, ids, options), has_class, highest, best + options.first_class


@program
def statistics_of_shards(
    line: Line,
    peaks: Elements,
    rests: Elements,
    class_gaps: Elements,
    power_gaps: Elements,
    has_class: Elements,
    highest: Elements,
    best: Elements,
    ids: PerLine,
    options: Options,
) -> Statistics:
    """Runs along the shards."""
    peak, rest, drops = merge_exponentials(line, peaks, rests, 1.0 if options.softcap is not None else options.scale)
    moved = times(line, line.exp(drops), power_gaps + (rests + 1) * drops)
    sums = _Sums(peak, rest, line.sum(class_gaps + times(line, has_class, drops)), line.sum(moved))
    is_highest = (highest == line.extreme(highest, largest=True, empty=-math.inf)) | (highest != highest)
    first, _ = line.first_extreme(best.where(is_highest, options.classes), largest=False, empty=0, nowhere=0)
    return _concluded(line, sums, first, ids, options)


@program
def statistics_gradient(
    line: Line,
    logits: Elements,
    ids: PerLine,
    record: Record,
    of_log_prob: PerLine,
    of_entropy: PerLine,
    options: Options,
) -> Elements:
    peak, rest, class_gap, mean_gap = record
    class_power = line.exp(class_gap).masked_fill(class_gap == -math.inf, -1)
    of_loss = (is_kept(ids, options).to(rest.dtype), peak, rest, class_power)
    slopes, counts = one_hot_slopes(line, logits, ids, of_loss, -of_log_prob, None, options)
    z, scale = capped(line, logits, options)
    shifted = z - peak.masked_fill(peak == -math.inf, 0)
    spread = times(line, line.exp(shifted, scale), mean_gap - shifted * scale)
    return slopes + through_softcap(spread * (of_entropy * options.scale / (rest + 1)), z, options).where(counts, 0)
