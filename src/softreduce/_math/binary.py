"""Binary cross-entropy from logits. Each element is a loss of its own, and lines serve only to sum them."""

import math
from typing import NamedTuple

from .._program import Broadcast, Elements, Line, PreciseElements, Symbol, Total, program
from .cross_entropy.rows import reduced, times


class Options(NamedTuple):
    """An option that is off is None, and costs nothing."""

    ignore_index: int
    smoothing: float | None
    focal_gamma: float | None
    is_squared: bool  # The gamma is 2, as it mostly is, and needs no exponential.


class _Label(NamedTuple):
    """The weights of an element's two outcomes, and whether it counts."""

    on: Symbol
    off: Symbol
    counts: Symbol


def _label(
    target: Symbol, pos_weight: Symbol | None, weight: Symbol | None, sample_weight: Symbol | None, options: Options
) -> _Label:
    counts = target != options.ignore_index
    on, off = target, 1 - target
    if options.smoothing is not None:
        on, off = (each * (1 - options.smoothing) + options.smoothing / 2 for each in (on, off))
    if pos_weight is not None:
        on = on * pos_weight
    for factor in (weight, sample_weight):
        if factor is not None:
            on, off = on * factor, off * factor
    return _Label(on, off, counts)


def _odds(line: Line, x: Symbol) -> Symbol:
    """Returns those of the less likely outcome. Autograd needs one side's slope at 0, which `abs` does not have."""
    return line.exp((-x).where(x >= 0, x) if line.is_differentiated else -x.abs())


def _surprisals(line: Line, x: Symbol) -> tuple[Symbol, Symbol]:
    """Returns `-log(p)` and `-log(1 - p)`."""
    least = line.log1p(_odds(line, x))
    return least - x.masked_fill(x >= 0, 0), least + x.where(x >= 0, 0)


def _probabilities(line: Line, x: Symbol) -> tuple[Symbol, Symbol]:
    """Returns `p` and `1 - p`."""
    odds = _odds(line, x)
    likely = 1 / (odds + 1)
    return likely.where(x >= 0, odds * likely), (odds * likely).where(x >= 0, likely)


def _dampings(line: Line, x: Symbol, options: Options) -> tuple[Symbol, Symbol]:
    """Returns `(1 - p)**gamma` and `p**gamma`."""
    if options.is_squared:
        p, not_p = _probabilities(line, x)
        return not_p * not_p, p * p
    assert options.focal_gamma is not None
    if_on, if_off = _surprisals(line, x)
    return line.exp(-if_off, options.focal_gamma), line.exp(-if_on, options.focal_gamma)


def _losses(line: Line, x: Symbol, label: _Label, options: Options) -> Symbol:
    if_on, if_off = _surprisals(line, x)
    if options.focal_gamma is not None:
        of_on, of_off = _dampings(line, x, options)
        if line.is_differentiated:
            of_on, of_off = of_on.masked_fill(if_on == math.inf, 1), of_off.masked_fill(if_off == math.inf, 1)
        if_on, if_off = if_on * of_on, if_off * of_off
    return (times(line, label.on, if_on) + times(line, label.off, if_off)).where(label.counts, 0)


def _slopes(line: Line, x: Symbol, label: _Label, factor: Symbol, options: Options) -> Symbol:
    up, down = p, not_p = _probabilities(line, x)
    if options.focal_gamma is not None:
        (if_on, if_off), (of_on, of_off) = _surprisals(line, x), _dampings(line, x, options)
        up = of_off * (p + times(line, not_p, if_off) * options.focal_gamma)
        down = of_on * (not_p + times(line, p, if_on) * options.focal_gamma)
    return ((times(line, label.off, up) - times(line, label.on, down)) * factor).where(label.counts, 0)


def _finite_if_unused(line: Line, x: Symbol, label: _Label) -> Symbol:
    """Under autograd, a weight of 0 would not hide an infinity. The largest logits stand in for those."""
    if not line.is_differentiated:
        return x
    is_unused = label.counts.logical_not() | ((label.on == 0) & (label.off == 0))
    x = x.masked_fill(is_unused & (x.abs() < math.inf).logical_not(), 0)
    return x.masked_fill((x == math.inf) & (label.off == 0), 1e30).masked_fill(
        (x == -math.inf) & (label.on == 0), -1e30
    )


@program(refusal="target holds a value that is neither between 0 and 1 nor ignore_index")
def binary_loss(
    line: Line,
    x: Elements,
    target: Elements,
    pos_weight: Broadcast | None,
    weight: Broadcast | None,
    sample_weight: Broadcast | None,
    options: Options,
    reduction: str,
    count: int,
    with_gradient: bool,
) -> tuple[PreciseElements | None, Total | None, Total | None, Elements | None]:
    """Returns each loss, or else their sum or mean; then for a mean `count / denominator`; and then the gradient.

    The denominator is not known before the end, so the gradient is divided by `count` in its place.
    """
    target = target.to(x.dtype)
    label = _label(target, pos_weight, weight, sample_weight, options)
    if not line.is_differentiated:
        line.refuse(line.sum((label.counts & ((target >= 0) & (target <= 1)).logical_not()).to(x.dtype)) > 0)
    x = _finite_if_unused(line, x, label)
    losses = _losses(line, x, label, options)
    slopes = _slopes(line, x, label, 1 / line.wide(count), options) if with_gradient else None
    if reduction == "none":
        return losses, None, None, slopes
    shares = label.counts.to(x.dtype) if sample_weight is None else sample_weight.where(label.counts, 0).to(x.dtype)
    denominator = line.total(line.sum(shares))
    factor = (line.wide(count) / denominator.masked_fill(denominator == 0, 1)).masked_fill(denominator == 0, 0)
    return *reduced(line, line.sum(losses), denominator, reduction), factor if reduction == "mean" else None, slopes


@program
def binary_gradient(
    line: Line,
    x: Elements,
    target: Elements,
    pos_weight: Broadcast | None,
    weight: Broadcast | None,
    sample_weight: Broadcast | None,
    grad: Broadcast,
    options: Options,
) -> Elements:
    label = _label(target.to(x.dtype), pos_weight, weight, sample_weight, options)
    return _slopes(line, _finite_if_unused(line, x, label), label, grad, options)
