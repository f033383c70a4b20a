"""Divergences along a whole axis. `share` is that of `y` in the mixture of Jensen-Shannon, or 0 for KL."""

from collections.abc import Sequence
from typing import Any

from .._engine import Engine
from .._math import divergences as programs
from .._types import Data


def divergence(
    engine: Engine,
    x: Data,
    y: Data,
    mask: Data | None,
    axis: int,
    scale: float,
    share: float,
    format: str | None = None,
) -> Data:
    """The axis stays, with length 1."""
    if share:
        return engine.run(programs.js, axis, None, x=x, y=y, where=mask, scale=scale, share=share)
    return engine.run(programs.kl, axis, None, x=x, y=y, where=mask, scale=scale, result_format=format)


def divergence_backward(
    engine: Engine,
    grad: Data,
    x: Data,
    y: Data,
    mask: Data | None,
    axis: int,
    scale: float,
    share: float,
    wanted: Sequence[bool],
    out: Sequence[Data | None] | None = None,
) -> tuple[Data | None, Data | None]:
    """Returns the `wanted` gradients of `x` and `y`, which `out` may put in their place."""
    program, options = (programs.js_gradients, {"share": share}) if share else (programs.kl_gradients, {})
    arguments: dict[str, Any] = {"x": x, "y": y, "where": mask, "grad": grad, "scale": scale, **options}
    return engine.run(program, axis, None, out=out, **arguments, of_x=wanted[0], of_y=wanted[1])
