"""Grouped reductions and gather, and their gradients. Integers are int64."""

from collections.abc import Sequence
from typing import Any

from .._engine import Engine
from .._math import reductions
from .._math.reductions import Wanted
from .._types import EVERY_ELEMENT, FORMATS, Data, Partition, Selection


def _is_float(x: Data) -> bool:
    return "float" in FORMATS[x.dtype]


def reduce(
    engine: Engine,
    x: Data,
    groups: Partition,
    axis: int,
    how: str,
    fill: float,
    ddof: float,
    selection: Selection[Any] = EVERY_ELEMENT,
) -> Data:
    """Integers have no "mean", "var" or "std". Only those and "sum" take a weight."""
    weight, where, skips_nan = selection
    if how == "sum":
        return engine.run(
            reductions.total, axis, groups, x=x, weight=weight, where=where, skips_nan=skips_nan, is_float=_is_float(x)
        )
    rows: dict[str, Any] = {"x": x, "where": where, "skips_nan": skips_nan}
    if how == "mean":
        return engine.run(reductions.mean, axis, groups, **rows, weight=weight, fill=float(fill))
    if how in ("min", "max") and _is_float(x):
        return engine.run(reductions.extreme, axis, groups, **rows, fill=float(fill), largest=how == "max")
    if how in ("min", "max", "argmin", "argmax"):
        return extreme(engine, x, groups, axis, how.endswith("max"), fill, selection)[int(how.startswith("arg"))]
    if how in ("var", "std"):
        options: dict[str, Any] = {"fill": float(fill), "ddof": ddof, "root": how == "std"}
        return engine.run(reductions.variance, axis, groups, **rows, weight=weight, **options)
    if how == "prod":
        return engine.run(reductions.product, axis, groups, **rows, is_float=_is_float(x))
    if how == "count":
        return engine.run(reductions.count, axis, groups, **rows)
    raise ValueError(f"reduce is {how!r}, which is no reduction.")


def reduce_gradients(
    engine: Engine,
    grad: Data,
    x: Data,
    groups: Partition,
    axis: int,
    how: str,
    ddof: float,
    selection: Selection[Any],
    wanted: Sequence[bool],
) -> tuple[Any, Data | None]:
    """Returns the `wanted` gradients of `x` and of the weight."""
    if how in ("min", "max"):
        positions = extreme(engine, x, groups, axis, how == "max", 0.0, selection)[1]
        return extreme_backward(engine, grad, positions, groups, axis), None
    operands: dict[str, Any] = {"x": x, "where": selection.where, "grad": grad, "skips_nan": selection.skips_nan}
    if how == "prod":
        return engine.run(reductions.product_gradient, axis, groups, **operands), None
    operands["weight"], operands["wanted"] = selection.weight, Wanted(*wanted)
    if how in ("var", "std"):
        return engine.run(reductions.variance_gradients, axis, groups, **operands, ddof=ddof, root=how == "std")
    return engine.run(
        reductions.total_gradients if how == "sum" else reductions.mean_gradients, axis, groups, **operands
    )


def reduce_backward(engine: Engine, grad: Data, x: Data, groups: Partition, axis: int, how: str, ddof: float) -> Data:
    """Returns the gradient of a plain "prod", "var" or "std"."""
    return reduce_gradients(engine, grad, x, groups, axis, how, ddof, EVERY_ELEMENT, wanted=(True, False))[0]


def sum_of_rows(engine: Engine, x: Data) -> Data:
    return engine.run(reductions.total, 0, None, x=x, weight=None, where=None, skips_nan=False, is_float=True)[0]


def gather(engine: Engine, values: Data, groups: Partition, axis: int) -> Data:
    return engine.run(reductions.gather, axis, groups, values=values)


def mean_backward(engine: Engine, grad: Data, groups: Partition, axis: int) -> Data:
    shares = engine.run(reductions.mean_gradient, axis, None, grad=grad, counts=engine.counts(groups))
    return gather(engine, shares, groups, axis)


def extreme(
    engine: Engine,
    x: Data,
    groups: Partition,
    axis: int,
    largest: bool,
    fill: float,
    selection: Selection[Any] = EVERY_ELEMENT,
) -> tuple[Data, Data]:
    """Returns each group's first maximum or minimum, and its position."""
    rows: dict[str, Any] = {"x": x, "where": selection.where, "skips_nan": selection.skips_nan}
    fill = float(fill) if _is_float(x) else int(fill)
    return engine.run(reductions.first_extreme, axis, groups, **rows, fill=fill, length=groups.length, largest=largest)


def extreme_backward(engine: Engine, grad: Data, positions: Data, groups: Partition, axis: int) -> Data:
    return engine.run(reductions.extreme_gradient, axis, groups, grad=grad, positions=positions)
