"""Grouped reductions and gather, and their gradients. Integers are int64."""

from .._engine import Engine
from .._math import reductions
from .._types import FORMATS, Data, Partition


def _is_float(x: Data) -> bool:
    return "float" in FORMATS[x.dtype]


def reduce(engine: Engine, x: Data, groups: Partition, axis: int, how: str, fill: float, ddof: float) -> Data:
    """Integers have only "sum" and "prod"."""
    if how in ("sum", "prod"):
        program = reductions.total if how == "sum" else reductions.product
        return engine.run(program, axis, groups, x=x, is_float=_is_float(x))
    if how == "mean":
        return engine.run(reductions.mean, axis, groups, x=x, fill=float(fill))
    if how in ("min", "max"):
        return engine.run(reductions.extreme, axis, groups, x=x, fill=float(fill), largest=how == "max")
    if how in ("var", "std"):
        return engine.run(reductions.variance, axis, groups, x=x, fill=float(fill), ddof=ddof, root=how == "std")
    raise ValueError(f"reduce is {how!r}, which is no reduction.")


def reduce_backward(engine: Engine, grad: Data, x: Data, groups: Partition, axis: int, how: str, ddof: float) -> Data:
    """Returns the gradient of "prod", "var" or "std"."""
    if how == "prod":
        return engine.run(reductions.product_gradient, axis, groups, x=x, grad=grad)
    return engine.run(reductions.variance_gradient, axis, groups, x=x, grad=grad, ddof=ddof, root=how == "std")


def gather(engine: Engine, values: Data, groups: Partition, axis: int) -> Data:
    return engine.run(reductions.gather, axis, groups, values=values)


def mean_backward(engine: Engine, grad: Data, groups: Partition, axis: int) -> Data:
    shares = engine.run(reductions.mean_gradient, axis, None, grad=grad, counts=engine.counts(groups))
    return gather(engine, shares, groups, axis)


def extreme(engine: Engine, x: Data, groups: Partition, axis: int, largest: bool, fill: float) -> tuple[Data, Data]:
    """Returns each group's first maximum or minimum, and its position."""
    fill = float(fill) if _is_float(x) else int(fill)
    return engine.run(reductions.first_extreme, axis, groups, x=x, fill=fill, length=groups.length, largest=largest)


def extreme_backward(engine: Engine, grad: Data, positions: Data, groups: Partition, axis: int) -> Data:
    return engine.run(reductions.extreme_gradient, axis, groups, grad=grad, positions=positions)
