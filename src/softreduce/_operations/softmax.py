"""Softmax, logsumexp and entropy of whole axes or groups. A mask has the shape of `x`, and `scale` multiplies `x`."""

from collections.abc import Sequence
from typing import Any

from .._engine import Engine
from .._math import entropy as entropies
from .._math import sampling
from .._math import softmax as softmaxes
from .._math import weighted_logsumexp as weighted
from .._types import Data, Partition


def softmax(
    engine: Engine,
    x: Data,
    mask: Data | None,
    groups: Partition | None,
    axis: int,
    scale: float,
    log: bool,
    format: str | None = None,
    out: Data | None = None,
) -> Data:
    program = softmaxes.log_softmax if log else softmaxes.softmax
    memory = None if out is None else [out]
    return engine.run(program, axis, groups, out=memory, x=x, where=mask, scale=scale, result_format=format)


def softmax_backward(
    engine: Engine, grad: Data, result: Data, groups: Partition | None, axis: int, scale: float, log: bool
) -> Data:
    program = softmaxes.log_softmax_gradient if log else softmaxes.softmax_gradient
    return engine.run(program, axis, groups, result=result, grad=grad, scale=scale)


def log_softmax_tangent(
    engine: Engine, direction: Data, result: Data, groups: Partition | None, axis: int, scale: float
) -> Data:
    return engine.run(softmaxes.log_softmax_tangent, axis, groups, result=result, direction=direction, scale=scale)


def softmax_curvature(
    engine: Engine,
    direction: Data,
    grad: Data,
    result: Data,
    groups: Partition | None,
    axis: int,
    scale: float,
    log: bool,
    is_adjoint: bool,
) -> Data:
    operands: dict[str, Any] = {"result": result, "grad": grad, "direction": direction}
    if log:
        return engine.run(softmaxes.log_softmax_curvature, axis, groups, **operands, scale=scale)
    return engine.run(softmaxes.softmax_curvature, axis, groups, **operands, scale=scale, is_adjoint=is_adjoint)


def logsumexp(engine: Engine, x: Data, mask: Data | None, groups: Partition | None, axis: int) -> Data:
    """A whole axis stays, with length 1."""
    return engine.run(softmaxes.logsumexp, axis, groups, x=x, where=mask)


def logsumexp_and_state(
    engine: Engine, x: Data, mask: Data | None, groups: Partition | None, axis: int
) -> tuple[Data, Data, Data]:
    return engine.run(softmaxes.logsumexp_and_state, axis, groups, x=x, where=mask)


def logsumexp_backward_from_state(
    engine: Engine,
    grad: Data,
    peak: Data,
    rest: Data,
    x: Data,
    mask: Data | None,
    groups: Partition | None,
    axis: int,
) -> Data:
    return engine.run(
        softmaxes.logsumexp_gradient_from_state, axis, groups, x=x, where=mask, grad=grad, peak=peak, rest=rest
    )


def logsumexp_backward(
    engine: Engine, grad: Data, x: Data, mask: Data | None, groups: Partition | None, axis: int
) -> Data:
    return engine.run(softmaxes.logsumexp_gradient, axis, groups, x=x, where=mask, grad=grad)


def logsumexp_tangent(
    engine: Engine, direction: Data, x: Data, mask: Data | None, groups: Partition | None, axis: int
) -> Data:
    return engine.run(softmaxes.logsumexp_tangent, axis, groups, x=x, where=mask, direction=direction)


def logsumexp_curvature(
    engine: Engine, direction: Data, grad: Data, x: Data, mask: Data | None, groups: Partition | None, axis: int
) -> Data:
    return engine.run(softmaxes.logsumexp_curvature, axis, groups, x=x, where=mask, grad=grad, direction=direction)


def weighted_logsumexp(
    engine: Engine,
    x: Data,
    weight: Data,
    mask: Data | None,
    groups: Partition | None,
    axis: int,
    skips_nan: bool,
    is_signed: bool,
) -> tuple[Data, Data]:
    """Returns the logarithm and the sign. A negative sum gives NaN, unless `is_signed`."""
    return engine.run(
        weighted.logsumexp, axis, groups, x=x, weight=weight, where=mask, skips_nan=skips_nan, is_signed=is_signed
    )


def weighted_logsumexp_backward(
    engine: Engine,
    grad: Data,
    x: Data,
    weight: Data,
    mask: Data | None,
    groups: Partition | None,
    axis: int,
    skips_nan: bool,
    wanted: Sequence[bool],
) -> tuple[Data | None, Data | None]:
    operands: dict[str, Any] = {"x": x, "weight": weight, "where": mask, "grad": grad, "skips_nan": skips_nan}
    return engine.run(weighted.gradients, axis, groups, **operands, of_x=wanted[0], of_weight=wanted[1])


def entropy(engine: Engine, x: Data, mask: Data | None, groups: Partition | None, axis: int, scale: float) -> Data:
    """A whole axis stays, with length 1."""
    return engine.run(entropies.entropy, axis, groups, x=x, where=mask, scale=scale)


def entropy_backward(
    engine: Engine, grad: Data, x: Data, mask: Data | None, groups: Partition | None, axis: int, scale: float
) -> Data:
    return engine.run(entropies.entropy_gradient, axis, groups, x=x, where=mask, grad=grad, scale=scale)


def draw(engine: Engine, x: Data, mask: Data | None, seeds: Data, groups: Partition, axis: int, scale: float) -> Data:
    """Returns a position for each int32 seed, of which each group has one."""
    return engine.run(sampling.draw, axis, groups, x=x, where=mask, seeds=seeds, scale=scale, length=groups.length)
