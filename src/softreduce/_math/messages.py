"""Reductions of the messages `weights * activation(values[source] + edge)`. A line is the edges that enter one node.

An edge's part of its node's gradient depends on two numbers for each channel of that node, which are the *state*:

| Reduction | Anchor | Divisor |
|---|---|---|
| min, max | The extreme | How many messages tie for it |
| softmax | The largest logit | The sum of the exponentials relative to that |
"""

import math
from typing import NamedTuple

from .._program import AtSource, Elements, Line, PerChannel, PerHead, PerLine, PrecisePerLine, Symbol, program


class Form(NamedTuple):
    how: str  # "sum", "mean", "min", "max", "softmax", or "fixed softmax", whose weights pass no gradient.
    has_relu: bool = False


class Wanted(NamedTuple):
    """The gradients to compute beside that of the values."""

    weights: bool
    edge: bool
    scale: bool


def _activated(values: Symbol, edge: Symbol | None, form: Form) -> Symbol:
    z = values if edge is None else values + edge
    return z.masked_fill(z <= 0, 0) if form.has_relu else z


def _times(x: Symbol, factor: Symbol | None) -> Symbol:
    return x if factor is None else x * factor


def _extreme(line: Line, message: Symbol, largest: bool) -> tuple[Symbol, Symbol, Symbol]:
    extreme = line.extreme(message.detach(), largest=largest, empty=0.0)
    is_tied = message == extreme
    ties = line.sum(is_tied.to(message.dtype)).clamp_min(1)
    if not line.is_differentiated:
        return extreme, extreme, ties
    zero_with_slope = (message - message.detach()).where(is_tied & (message.abs() < math.inf), 0)
    return extreme + line.sum(zero_with_slope) / ties, extreme, ties


def _softmax(line: Line, message: Symbol, scale: Symbol | None, is_fixed: bool) -> tuple[Symbol, Symbol, Symbol]:
    logits = _times(message, scale)
    exponentials = line.exponentials(logits.detach() if is_fixed else logits, 1.0, for_log=False)
    mass = exponentials.mass()
    mass = mass.masked_fill(mass == 0, 1)
    total = line.sum(exponentials.power * message.masked_fill(exponentials.power == 0, 0))
    return total / mass, exponentials.peak.masked_fill(exponentials.peak == -math.inf, 0), mass


@program
def reduced(
    line: Line,
    values: AtSource,
    weights: PerHead | None,
    edge: Elements | None,
    scale: PerChannel | None,
    form: Form,
    with_state: bool,
) -> tuple[PerLine, PrecisePerLine | None, PrecisePerLine | None]:
    message = _times(_activated(values, edge, form), weights)
    if form.how == "sum":
        return line.sum(message), None, None
    if form.how == "mean":
        return line.sum(message) / line.count().to(message.dtype).clamp_min(1), None, None
    if form.how in ("min", "max"):
        result, anchor, divisor = _extreme(line, message, largest=form.how == "max")
    else:
        result, anchor, divisor = _softmax(line, message, scale, is_fixed=form.how == "fixed softmax")
    return (result, anchor, divisor) if with_state else (result, None, None)


@program
def gradients(
    line: Line,
    values: PerLine,
    weights: PerHead | None,
    edge: Elements | None,
    scale: PerChannel | None,
    share: AtSource,
    anchor: AtSource | None,
    result: AtSource | None,
    form: Form,
    wanted: Wanted,
) -> tuple[PerLine, PerHead | None, Elements | None, PrecisePerLine | None]:
    """Runs against the edges. `share` is the upstream gradient over the divisor, or for a mean over the count.

    Returns the gradients of the values, the weights and the edge features, and each node's part of that of the scale.
    """
    activated = _activated(values, edge, form)
    message, slope, of_scale = _times(activated, weights), share, None
    if form.how in ("min", "max"):
        assert anchor is not None
        slope = share.where(message == anchor, 0)
    elif anchor is not None:
        power = line.exp(_times(message, scale) - anchor)
        slope = power * share
        if result is not None:
            message = message.masked_fill(power == 0, 0)
            of_logits = slope * (message - result)
            slope = slope + _times(of_logits, scale)
            of_scale = line.sum(of_logits * (message - result)) if wanted.scale else None
    of_input = _times(slope, weights)
    if form.has_relu:
        of_input = of_input.masked_fill(activated == 0, 0)
    of_weights = line.channel_sum(slope * activated) if wanted.weights else None
    return line.sum(of_input), of_weights, of_input if wanted.edge else None, of_scale
