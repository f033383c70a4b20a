"""Softmax, log-softmax and logsumexp with their gradients, over whole axes or groups."""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .._shapes import resized
from .._types import Partition
from .exponentials import INF, combine_exponentials, exp, log1p, poisoned, shift_of
from .operands import add, bits, dense, per_line, put, read, scalar, view_of
from .sweep import Operation, sweep


class Arguments(NamedTuple):
    x: Any
    other: Any  # The mask, or the gradient of the result.
    out: Tensor
    scale: int
    log: Any
    factor: Tensor | None  # Multiplies each line's probabilities.


@triton.jit
def _load_logits(place, arguments):
    x = read(arguments.x, place)
    if arguments.other is not None:
        x = tl.where(read(arguments.other, place) != 0, x, -INF)
    return tl.where(place.valid, x, -INF)


@triton.jit
def _logit(x, place, arguments):
    return x, tl.zeros_like(x)


@triton.jit
def _normalise(state, x, place, arguments):
    peak, rest = state
    if arguments.log:
        y = (x - shift_of(peak)) * scalar(arguments.scale, x) - poisoned(log1p(rest), peak)
    else:
        y = exp(x - shift_of(peak), arguments.scale) * poisoned(1 / (rest + 1), peak)
    if arguments.factor is not None:
        y = tl.where(x == -INF, 0, y * per_line(arguments.factor, place))
    put(arguments.out + place.flat, y, place.valid)


@triton.jit
def _finish_logsumexp(state, place, arguments):
    put(arguments.out + place.home, state[0] + log1p(state[1]), place.at_home)


@triton.jit
def _load_gradient(place, arguments):
    y = read(arguments.x, place)
    is_absent = y == (-INF if arguments.log else 0)
    return y, tl.where(is_absent, 0, read(arguments.other, place)), is_absent


@triton.jit
def _pull(values, place, arguments):
    return (values[1] if arguments.log else values[0] * values[1],)


@triton.jit
def _emit_gradient(state, values, place, arguments):
    y, grad, is_absent = values
    slope = grad - tl.exp(y) * state[0] if arguments.log else (grad - state[0]) * y
    put(arguments.out + place.flat, tl.where(is_absent, 0, slope * scalar(arguments.scale, y)), place.valid)


_NORMALISE = Operation(_load_logits, _logit, combine_exponentials, (-math.inf, 0), _normalise)
_LOGSUMEXP = _NORMALISE._replace(emit=None, finish=_finish_logsumexp)
_GRADIENT = Operation(_load_gradient, _pull, add, (0,), _emit_gradient, operands=2)


def _run(
    operation: Operation,
    x: Tensor,
    other: Tensor | None,
    groups: Partition | None,
    axis: int,
    scale: float = 1.0,
    log: bool = False,
    factor: Tensor | None = None,
) -> Tensor:
    out = x.new_empty(x.shape if operation.emit else resized(x.shape, axis, 1 if groups is None else groups.size))
    arguments = Arguments(view_of(x, axis), view_of(other, axis), out, bits(scale), tl.constexpr(log), dense(factor))
    sweep(operation, x, x.shape, axis, groups, arguments)
    return out


def softmax(x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int, scale: float, log: bool) -> Tensor:
    return _run(_NORMALISE, x, mask, groups, axis, scale, log)


def softmax_backward(grad: Tensor, y: Tensor, groups: Partition | None, axis: int, scale: float, log: bool) -> Tensor:
    return _run(_GRADIENT, y, grad, groups, axis, scale, log)


def logsumexp(x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int) -> Tensor:
    return _run(_LOGSUMEXP, x, mask, groups, axis)


def logsumexp_backward(grad: Tensor, x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int) -> Tensor:
    return _run(_NORMALISE, x, mask, groups, axis, factor=grad)
