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
    *,
    format: str | None = None,
    with_state: bool = False,
) -> tuple[Data, Data | None]:
    """Returns the result, in which the axis stays with length 1, and the state if it is asked for."""
    option: dict[str, Any]
    program, option = (programs.js, {"share": share}) if share else (programs.kl, {"result_format": format})
    return engine.run(program, axis, None, x=x, y=y, where=mask, scale=scale, with_state=with_state, **option)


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
    *,
    state: Data | None = None,
    out: Sequence[Data | None] | None = None,
) -> tuple[Data | None, Data | None]:
    """Returns the `wanted` gradients of `x` and `y`, which `out` may put in their place."""
    program, options = (programs.js_gradients, {"share": share}) if share else (programs.kl_gradients, {})
    arguments: dict[str, Any] = {"x": x, "y": y, "where": mask, "known": state, "grad": grad, "scale": scale, **options}
    return engine.run(program, axis, None, out=out, **arguments, of_x=wanted[0], of_y=wanted[1])
