"""Softmax, log-softmax and logsumexp. A logit of -inf is absent: it has probability 0, and gets no gradient."""

import math

from .._program import Broadcast, Elements, Exponentials, Line, PerLine, PrecisePerLine, Symbol, program


def masked(x: Symbol, where: Symbol | None) -> Symbol:
    return x if where is None else x.where(where, -math.inf)


def inverse_mass(exponentials: Exponentials) -> Symbol:
    mass = exponentials.mass()
    return 1 / mass.masked_fill(mass == 0, 1)


def log_mass(line: Line, peak: Symbol, rest: Symbol) -> Symbol:
    """A logit of +inf makes it NaN, so that loss scaling sees the overflow."""
    return line.log1p(rest).masked_fill(peak == math.inf, math.nan)


def _precise_enough(line: Line, x: Symbol, result_format: str | None) -> Symbol:
    return line.wide(x) if result_format == "float64" else x


@program
def softmax(
    line: Line, x: Elements, where: Broadcast | None, scale: float, result_format: str | None = None
) -> Elements:
    exponentials = line.exponentials(masked(_precise_enough(line, x, result_format), where), scale, for_log=False)
    result = exponentials.power * inverse_mass(exponentials)
    # Filling last stops whatever gradient arrives at an absent entry, even NaN.
    return result.masked_fill(result == 0, 0) if line.is_differentiated else result


@program
def softmax_gradient(line: Line, result: Elements, grad: Elements, scale: float) -> Elements:
    is_absent = result == 0
    grad = grad.masked_fill(is_absent, 0)
    return ((grad - line.sum(result * grad)) * result * scale).masked_fill(is_absent, 0)


@program
def log_softmax(
    line: Line, x: Elements, where: Broadcast | None, scale: float, result_format: str | None = None
) -> Elements:
    exponentials = line.exponentials(masked(_precise_enough(line, x, result_format), where), scale, for_log=True)
    result = exponentials.gap - log_mass(line, exponentials.peak, exponentials.rest())
    return result.masked_fill(result == -math.inf, -math.inf) if line.is_differentiated else result


@program
def log_softmax_gradient(line: Line, result: Elements, grad: Elements, scale: float) -> Elements:
    is_absent = result == -math.inf
    grad = grad.masked_fill(is_absent, 0)
    return ((grad - line.exp(result) * line.sum(grad)) * scale).masked_fill(is_absent, 0)


@program
def logsumexp(line: Line, x: Elements, where: Broadcast | None) -> PerLine:
    exponentials = line.exponentials(masked(x, where), 1.0, for_log=True)
    return exponentials.peak + line.log1p(exponentials.rest())


@program
def logsumexp_and_state(
    line: Line, x: Elements, where: Broadcast | None
) -> tuple[PerLine, PrecisePerLine, PrecisePerLine]:
    """The peak and the rest spare the gradient two of its three passes. The rounded result could not serve for them."""
    exponentials = line.exponentials(masked(x, where), 1.0, for_log=True)
    return logsumexp.function(line, x, where), exponentials.peak, exponentials.rest()


@program
def logsumexp_gradient_from_state(
    line: Line, x: Elements, where: Broadcast | None, grad: PerLine, peak: PerLine, rest: PerLine
) -> Elements:
    x, factor = masked(x, where), grad / (rest.masked_fill(peak == math.inf, math.nan) + 1)
    return (line.exp(x - peak.masked_fill(peak == -math.inf, 0)) * factor).masked_fill(x == -math.inf, 0)


@program
def logsumexp_gradient(line: Line, x: Elements, where: Broadcast | None, grad: PerLine) -> Elements:
    x = masked(x, where)
    exponentials = line.exponentials(x, 1.0, for_log=False)
    if line.is_differentiated:
        grad = grad.masked_fill(exponentials.mass() == 0, 0)
    return (exponentials.power * inverse_mass(exponentials) * grad).masked_fill(x == -math.inf, 0)


# A tangent is a result's change along a direction, and a curvature is its gradient's. That of softmax is its gradient.


@program
def log_softmax_tangent(line: Line, result: Elements, direction: Elements, scale: float) -> Elements:
    is_absent = result == -math.inf
    direction = direction.masked_fill(is_absent, 0)
    return ((direction - line.sum(line.exp(result) * direction)) * scale).masked_fill(is_absent, 0)


@program
def softmax_curvature(
    line: Line, result: Elements, grad: Elements, direction: Elements, scale: float, *, is_adjoint: bool
) -> Elements:
    """Differentiates the gradient by the result, from which it is computed. That Jacobian is not symmetric."""
    is_absent = result == 0
    grad, direction = grad.masked_fill(is_absent, 0), direction.masked_fill(is_absent, 0)
    mixed = grad * line.sum(result * direction) if is_adjoint else result * line.sum(grad * direction)
    return ((direction * (grad - line.sum(result * grad)) - mixed) * scale).masked_fill(is_absent, 0)


@program
def log_softmax_curvature(line: Line, result: Elements, grad: Elements, direction: Elements, scale: float) -> Elements:
    is_absent = result == -math.inf
    total = line.sum(grad.masked_fill(is_absent, 0))
    return (line.exp(result) * direction.masked_fill(is_absent, 0) * (-total * scale)).masked_fill(is_absent, 0)


def _mean_of(line: Line, exponentials: Exponentials, direction: Symbol) -> Symbol:
    return line.sum(exponentials.power * direction.masked_fill(exponentials.power == 0, 0)) * inverse_mass(exponentials)


@program
def logsumexp_tangent(line: Line, x: Elements, where: Broadcast | None, direction: Elements) -> PerLine:
    return _mean_of(line, line.exponentials(masked(x, where), 1.0, for_log=False), direction)


@program
def logsumexp_curvature(
    line: Line, x: Elements, where: Broadcast | None, grad: PerLine, direction: Elements
) -> Elements:
    exponentials = line.exponentials(masked(x, where), 1.0, for_log=False)
    deviation = (direction - _mean_of(line, exponentials, direction)).masked_fill(exponentials.power == 0, 0)
    curved = exponentials.power * inverse_mass(exponentials) * deviation * grad
    return curved.masked_fill(exponentials.power == 0, 0)
