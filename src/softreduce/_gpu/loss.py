"""Cross-entropy, with the row state `(peak, rest, mass, gap)` that `_cpu.loss_lines` describes."""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._backends.torch.indices import checked_ids
from .._backends.torch.tensors import accumulator
from .._shapes import row_shape
from .._types import LOSS_STATE_FIELDS, LossOptions, Partition, Shard
from .exponentials import INF, combine_exponentials, exp, log1p, poisoned, shift_of, tanh
from .operands import add, bits, dense, fetch, itself, per_line, put, read, scalar, total, view_of
from .sweep import Operation, sweep
from .tiles import Place

_FIELDS = tl.constexpr(LOSS_STATE_FIELDS)


class Loss(NamedTuple):
    state: Tensor  # `(LOSS_STATE_FIELDS, rows)`, then the mean's denominator.
    rows: int
    ids: Tensor | None
    weight: Tensor | None  # Of all classes.
    sample_weight: Tensor | None
    first_class: int
    ignore_index: int
    own_share: int  # This and the next five are the bits of floats, or None for an option that is off.
    even_share: int | None
    scale: int
    softcap: int | None
    cap_scale: int | None
    z_loss: int | None
    logits: Any = None  # Or the summaries of all shards.
    target: Any = None
    needs_mass: Any = None  # A row with no target mass does not count.
    upstream: Tensor | None = None
    reduction: Any = None
    losses: Any = None
    shares: Tensor | None = None
    out: Tensor | None = None


class Totals(NamedTuple):
    state: Tensor
    rows: int
    losses: Any
    shares: Any
    out: Tensor
    reduction: Any


@triton.jit
def _logits(place, loss):
    z = read(loss.logits, place)
    if loss.softcap is not None:
        z = tl.where(tl.abs(z) == INF, z, tanh(z * scalar(loss.cap_scale, z)) * scalar(loss.softcap, z))
    return z


@triton.jit
def _load(place, loss):
    """Returns the capped logits, and the weighted, smoothed target."""
    z, classes = _logits(place, loss), place.row + loss.first_class
    if loss.ids is None:
        mass = read(loss.target, place).to(z.dtype)
    else:
        ids = per_line(loss.ids, place)
        mass = (place.row == tl.where(ids == loss.ignore_index, -1, ids - loss.first_class)).to(z.dtype)
    if loss.even_share is not None:
        mass = mass * scalar(loss.own_share, z) + scalar(loss.even_share, z)
        if loss.ids is not None:
            mass = tl.where(ids == loss.ignore_index, 0, mass)
    if loss.weight is not None:
        mass *= fetch(loss.weight + classes, place.walked).to(z.dtype)
    return z, mass


@triton.jit
def _exponential(z, place, loss):
    return z, tl.zeros_like(z)


@triton.jit
def _term(values, place, loss):
    z, mass = values
    return z, tl.zeros_like(z), mass, tl.where((z == -INF) & (mass != 0), mass * INF, 0)


@triton.jit
def _load_summaries(place, loss):
    state = ()
    for k in tl.static_range(_FIELDS):
        state = state + (fetch(loss.logits + (place.row * _FIELDS + k) * loss.rows + place.home, place.valid),)
    return state


@triton.jit
def _combine(state, loss):
    peaks, _, masses, gaps = state
    peak, rest = combine_exponentials(state, loss)
    rises = tl.where(masses == 0, 0, masses * (shift_of(peak) - shift_of(peaks)))
    return peak, rest, total(masses), total(gaps + rises)


@triton.jit
def _field(loss, place, k):
    return loss.state + tl.full((), k, tl.int64) * loss.rows + place.home


@triton.jit
def _keep(state, place, loss):
    for k in tl.static_range(_FIELDS):
        put(_field(loss, place, k), state[k], place.at_home)


@triton.jit
def _finish(state, place, loss):
    peak, rest, mass, gap = state
    share = (mass != 0).to(peak.dtype) if loss.needs_mass else tl.zeros_like(peak) + 1
    if loss.ids is not None:
        ids = per_line(loss.ids, place)
        counts = place.at_home & (ids != loss.ignore_index)
        share = counts.to(peak.dtype) if loss.weight is None else fetch(loss.weight + ids, counts).to(peak.dtype)
    log_mass, z_pull = poisoned(log1p(rest), peak), tl.zeros_like(peak)
    value = tl.where(mass == 0, 0, mass * log_mass) + gap * scalar(loss.scale, peak)
    if loss.z_loss is not None:
        logsumexp = tl.where(share == 0, 0, peak * scalar(loss.scale, peak) + log_mass)
        z_pull = 2 * share * logsumexp * scalar(loss.z_loss, peak)
        value += z_pull * logsumexp * 0.5
    if loss.sample_weight is not None:
        factor = per_line(loss.sample_weight, place).to(peak.dtype)
        value, share = tl.where(factor == 0, 0, value * factor), share * factor
    _keep((peak, rest, mass, tl.where(peak == -INF, 0, z_pull)), place, loss)
    put(loss.losses + place.home, value, place.at_home)
    put(loss.shares + place.home, share, place.at_home)


@triton.jit
def _finish_one_hot(state, place, loss):
    """With all of a row's mass on one class, the sweep needs only the exponentials."""
    ids = per_line(loss.ids, place)
    counts = place.at_home & (ids != loss.ignore_index)
    values = _load(Place(place.outer, ids, place.column, counts, counts, place.home, place.home, place.at_home), loss)
    z, _, mass, gap = _term(values, place, loss)
    gap += tl.where(mass == 0, 0, mass * (shift_of(state[0]) - shift_of(z)))
    _finish((state[0], state[1], mass, gap), place, loss)


@triton.jit
def _load_rows(place, loss):
    losses, shares = fetch(loss.losses + place.flat, place.valid), fetch(loss.shares + place.flat, place.valid)
    return losses.to(tl.float64), shares.to(tl.float64)


@triton.jit
def _conclude(state, place, loss):
    value, denominator = state
    put(_field(loss, place, _FIELDS), denominator, place.at_home)
    if loss.reduction == "mean":
        value = tl.where(denominator == 0, 0, value / denominator)
    put(loss.out + place.home, value, place.at_home)


@triton.jit
def _emit_gradient(state, values, place, loss):
    z, mass = values
    peak, rest = fetch(_field(loss, place, 0), place.at_home), fetch(_field(loss, place, 1), place.at_home)
    masses, z_pull = fetch(_field(loss, place, 2), place.at_home), fetch(_field(loss, place, 3), place.at_home)
    factor = tl.zeros_like(peak) + 1 if loss.sample_weight is None else per_line(loss.sample_weight, place).to(z.dtype)
    counts = factor != 0
    if loss.reduction == "mean":
        denominator = tl.zeros_like(peak) + tl.load(loss.state + tl.full((), _FIELDS, tl.int64) * loss.rows)
        # The inverse of a tiny denominator would overflow, so the masses that it divides take part of it.
        lift = tl.where(tl.abs(denominator) < 1e-20, 2.0**64, 1.0).to(z.dtype)
        counts, factor = counts & (denominator != 0), factor / (denominator * lift)
        mass, masses, z_pull = mass * lift, masses * lift, z_pull * lift
    factor *= (per_line(loss.upstream, place) if loss.reduction == "none" else tl.load(loss.upstream)).to(z.dtype)
    pulls = masses + z_pull != 0  # A row with no pull may hold anything.
    rest = tl.where(pulls, poisoned(rest, peak), 0)
    inverse = 1 / (rest + 1)
    slope = tl.where(pulls, exp(z - shift_of(peak), loss.scale) * ((masses + z_pull) * inverse), 0) - mass
    # At the peak, the two terms would cancel.
    slope = tl.where(z == shift_of(peak), (masses - mass + z_pull - mass * rest) * inverse, slope)
    if loss.softcap is not None:
        bend = z / scalar(loss.softcap, z)
        factor = factor * (1 - bend) * (1 + bend) * (scalar(loss.softcap, z) * scalar(loss.cap_scale, z))
    else:
        factor *= scalar(loss.scale, z)
    put(loss.out + place.flat, tl.where(counts & (z != -INF) & (slope != 0), slope * factor, 0), place.valid)


_ROWS = Operation(_load, _term, _combine, (-math.inf, 0, 0, 0), finish=_finish, operands=4)
_ONE_HOT = Operation(_logits, _exponential, combine_exponentials, (-math.inf, 0), finish=_finish_one_hot)
_SUMMARY = _ROWS._replace(finish=_keep)
_SHARDS = _ROWS._replace(load=_load_summaries, term=itself)
_TOTAL = Operation(_load_rows, itself, add, (0, 0), finish=_conclude, fields=(torch.float64,) * 2, operands=4)
_GRADIENT = Operation(_load, emit=_emit_gradient)


def _loss(state: Tensor, ids: Any, weight: Any, sample_weight: Any, options: LossOptions, shard: Shard) -> Loss:
    ignore_index, smoothing, scale, softcap, z_loss = options
    shares = bits(1 - smoothing), bits(smoothing / (shard.classes or 1)) if smoothing else None
    scales: tuple[int, Any, Any] = (bits(scale), None, None)
    if softcap:
        scales = (bits(1), bits(softcap), bits(scale / softcap))
    tensors = dense(ids), dense(weight), dense(sample_weight)
    rows = state.numel() // LOSS_STATE_FIELDS
    return Loss(state, rows, *tensors, shard.first, ignore_index, *shares, *scales, bits(z_loss) if z_loss else None)


def _of_logits(state: Tensor, logits: Tensor, target: Tensor, axis: int, *rest: Any) -> Loss:
    soft = target.ndim == logits.ndim
    loss = _loss(state, None if soft else target, *rest)
    return loss._replace(logits=view_of(logits, axis), target=view_of(target, axis) if soft else None)


def _reduce(
    operation: Operation, loss: Loss, data: Tensor, shape: Any, axis: int, groups: Any, classes: int, reduction: str
) -> tuple[Tensor, Tensor]:
    state, rows = loss.state, loss.rows
    loss = loss._replace(
        ids=None if loss.ids is None else checked_ids(loss.ids, classes, "target", loss.ignore_index),
        needs_mass=tl.constexpr(groups is not None),
        losses=state.new_empty(row_shape(shape, axis, groups)),
        shares=state.new_empty(rows),
    )
    sweep(operation, data, shape, axis, groups, loss)
    out = state.new_empty(())
    totals = Totals(state, rows, loss.losses, loss.shares, out, tl.constexpr(reduction))
    sweep(_TOTAL, state, (rows,), 0, None, totals)
    return loss.losses if reduction == "none" else out, state


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Tensor, Tensor]:
    rows, classes = math.prod(row_shape(logits.shape, axis, groups)), logits.shape[axis]
    state = logits.new_empty(LOSS_STATE_FIELDS * rows + 1, dtype=accumulator(logits.dtype))
    loss = _of_logits(state, logits, target, axis, weight, sample_weight, options, Shard(0, classes))
    is_one_hot = loss.ids is not None and loss.even_share is None and classes > 0
    return _reduce(_ONE_HOT if is_one_hot else _ROWS, loss, logits, logits.shape, axis, groups, classes, reduction)


def cross_entropy_backward(
    grad: Tensor,
    state: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
    shard: Shard | None = None,
    out: Tensor | None = None,
) -> Tensor:
    out = logits.new_empty(logits.shape) if out is None else out
    loss = _of_logits(
        state, logits, target, axis, weight, sample_weight, options, shard or Shard(0, logits.shape[axis])
    )
    loss = loss._replace(upstream=dense(grad), reduction=tl.constexpr(reduction), out=out)
    sweep(_GRADIENT, logits, logits.shape, axis, groups, loss)
    return out


def loss_summary(
    logits: Tensor, target: Tensor, weight: Tensor | None, axis: int, options: LossOptions, shard: Shard
) -> Tensor:
    rows = math.prod(row_shape(logits.shape, axis, None))
    summary = logits.new_empty((LOSS_STATE_FIELDS, rows), dtype=accumulator(logits.dtype))
    sweep(
        _SUMMARY,
        logits,
        logits.shape,
        axis,
        None,
        _of_logits(summary, logits, target, axis, weight, None, options, shard),
    )
    return summary


def loss_from_summaries(
    summaries: Tensor,
    ids: Tensor | None,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    classes: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Tensor, Tensor]:
    parts, _, rows = summaries.shape
    loss = _loss(
        summaries.new_empty(LOSS_STATE_FIELDS * rows + 1), ids, weight, sample_weight, options, Shard(0, classes)
    )
    return _reduce(
        _SHARDS, loss._replace(logits=dense(summaries)), summaries, (parts, rows), 0, None, classes, reduction
    )
