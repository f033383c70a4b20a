"""Binary cross-entropy and its gradient."""

import math
from typing import Any

import numpy as np

from .. import _errors
from .._engine import Engine, RefusedError
from .._math import binary as programs
from .._types import ArrayLike, BinaryOperands, Data, LossOptions


def _arguments(operands: BinaryOperands[Data], options: LossOptions) -> dict[str, Any]:
    x, target, pos_weight, weight, sample_weight = operands
    gamma = options.focal_gamma
    chosen = programs.Options(options.ignore_index, options.smoothing or None, gamma or None, is_squared=gamma == 2)
    weights = {"pos_weight": pos_weight, "weight": weight, "sample_weight": sample_weight}
    return {"x": x, "target": target, **weights, "options": chosen}


def binary_cross_entropy(
    engine: Engine, operands: BinaryOperands[Data], reduction: str, options: LossOptions, *, with_gradient: bool = False
) -> tuple[Data, Data | None, Data | None]:
    """Returns the loss, a factor that only a mean has, and the gradient if it is asked for.

    The factor turns that gradient into the mean's, and is 1 if all elements count alike. Without a gradient, it is the
    inverse of the denominator.
    """
    shape = operands.logits.shape
    count = max(math.prod(shape), 1) if with_gradient and reduction == "mean" else 1
    settings: dict[str, Any] = {"reduction": reduction, "count": count, "with_gradient": with_gradient}
    try:
        each, total, factor, gradient = engine.run(
            programs.binary_loss, len(shape) - 1, None, **_arguments(operands, options), **settings
        )
    except RefusedError:
        _errors.check_probabilities(_readable(operands.target), options.ignore_index)
        raise
    return total if each is None else each, factor, gradient


def _readable(target: ArrayLike) -> np.ndarray:
    return target if isinstance(target, np.ndarray) else np.from_dlpack(target.detach().double())


def binary_cross_entropy_backward(
    engine: Engine, grad: Data, operands: BinaryOperands[Data], options: LossOptions
) -> Data:
    """`grad` is the upstream gradient of each element's loss."""
    return engine.run(programs.binary_gradient, grad.ndim - 1, None, **_arguments(operands, options), grad=grad)
