"""Binary cross-entropy and its gradient."""

from typing import Any

import numpy as np

from .. import _errors
from .._engine import Engine, RefusedError
from .._math import binary as programs
from .._types import ArrayLike, BinaryOperands, Data, LossOptions


def _arguments(operands: BinaryOperands[Data], options: LossOptions) -> dict[str, Any]:
    x, target, pos_weight, weight, sample_weight = operands
    chosen = programs.Options(options.ignore_index, options.smoothing or None, options.focal_gamma or None)
    weights = {"pos_weight": pos_weight, "weight": weight, "sample_weight": sample_weight}
    return {"x": x, "target": target, **weights, "options": chosen}


def binary_cross_entropy(
    engine: Engine, operands: BinaryOperands[Data], reduction: str, options: LossOptions
) -> tuple[Data, Data | None]:
    """Returns the loss, and for a mean the inverse of its denominator."""
    axis = operands.logits.ndim - 1
    try:
        each, total, inverse = engine.run(
            programs.binary_loss, axis, None, **_arguments(operands, options), reduction=reduction
        )
    except RefusedError:
        _errors.check_probabilities(_readable(operands.target), options.ignore_index)
        raise
    return total if each is None else each, inverse


def _readable(target: ArrayLike) -> np.ndarray:
    return target if isinstance(target, np.ndarray) else np.from_dlpack(target.detach().double())


def binary_cross_entropy_backward(
    engine: Engine, grad: Data, operands: BinaryOperands[Data], options: LossOptions
) -> Data:
    """`grad` is the upstream gradient of each element's loss."""
    return engine.run(programs.binary_gradient, grad.ndim - 1, None, **_arguments(operands, options), grad=grad)
