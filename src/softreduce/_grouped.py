"""Softmax, reductions and gather within groups of rows."""

from typing import get_args

from ._arguments import (
    FIRST_AXIS,
    UNSET,
    axis_or_dim,
    backend_of,
    choice,
    fx_leaf,
    inverse_temperature,
    memory_position,
    number,
    one_axis,
)
from ._backends import Backend
from ._groups import Groups, GroupsLike, as_partition, without_many_empty_groups
from ._types import Array, ArrayLike, Data, Partition, Reduction

REDUCTIONS = get_args(Reduction)
_EXACT_ON_INTEGERS = ("sum", "prod", "min", "max", "argmin", "argmax")
_SIGN_BIT = -(2**63)


@fx_leaf
def group_softmax(
    x: ArrayLike,
    groups: GroupsLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    temperature: float = 1.0,
    dim: int = UNSET,
) -> ArrayLike:
    """Returns the softmax of each group of rows, in the rows' own order.

    Args:
        x: Logits of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        axis: The axis that the groups divide. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        temperature: A positive number that divides the logits.

    Example:
        >>> group_softmax([3.0, 7.0, 3.0], [0, 1, 0])
        array([0.5, 1. , 0.5])
    """
    return _normalise(x, groups, axis_or_dim(axis, dim), size, temperature, log=False)


@fx_leaf
def group_log_softmax(
    x: ArrayLike,
    groups: GroupsLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    temperature: float = 1.0,
    dim: int = UNSET,
) -> ArrayLike:
    """Returns the logarithm of `group_softmax`, whose arguments it takes.

    Example:
        >>> group_log_softmax([3.0, 3.0], [0, 0])
        array([-0.69314718, -0.69314718])
    """
    return _normalise(x, groups, axis_or_dim(axis, dim), size, temperature, log=True)


@fx_leaf
def group_reduce(
    x: ArrayLike,
    groups: GroupsLike,
    reduce: Reduction = "sum",
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    fill: float = 0,
    ddof: float = 0,
    dim: int = UNSET,
) -> ArrayLike:
    """Reduces each group of rows to one row.

    Args:
        x: Data of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        reduce: "sum", "mean", "prod", "min", "max", "argmin", "argmax", "var", "std" or "logsumexp".
        axis: The axis that the groups divide; the result has `size` rows along it. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        fill: The mean, min, max, var or std of an empty group. Its sum is 0, its prod 1, its logsumexp -inf, and
            its argmin and argmax the length of the axis.
        ddof: var and std divide by `count - ddof`, and give `fill` where that is not positive.

    Example:
        >>> group_reduce([1.0, 2.0, 4.0], [2, 0, 2], "mean")
        array([2. , 0. , 2.5])
    """
    backend = backend_of(x)
    x = backend.as_data(x, "x", is_operand=True)
    choice(reduce, REDUCTIONS, "reduce")
    axis = one_axis(axis_or_dim(axis, dim), x.ndim)
    partition = as_partition(backend, groups, size, x, x.shape[axis])
    ddof = number(ddof, "ddof")
    if not ddof >= 0:
        raise ValueError(f"ddof is {ddof}, but it must be 0 or more.")
    position = memory_position(backend, x, axis)
    x = backend.moveaxis(x, axis, position)
    if backend.kind(x) == "f":
        result = reduce_floats(backend, x, partition, position, reduce, number(fill, "fill"), ddof)
    elif reduce in _EXACT_ON_INTEGERS:
        result = _reduce_integers(backend, x, partition, position, reduce, fill)
    else:
        x = backend.astype(x, backend.widest_float(x))
        result = reduce_floats(backend, x, partition, position, reduce, number(fill, "fill"), ddof)
        result = backend.astype(result, backend.default_float())
    return backend.moveaxis(result, position, axis)


@fx_leaf
def group_gather(values: ArrayLike, groups: GroupsLike, axis: int = FIRST_AXIS, *, dim: int = UNSET) -> ArrayLike:
    """Gives each row the value of its group: the adjoint of a grouped sum.

    Args:
        values: Data of any shape, with one row along `axis` for each group.
        groups: A 1-D index, sorted or not, or a `Groups`.
        axis: The axis of the groups. `dim` is another name for it.

    Example:
        >>> group_gather([10, 20], [1, 0, 1])
        array([20, 10, 20])
    """
    backend = backend_of(values)
    values = backend.as_data(values, "values", is_operand=True)
    axis = one_axis(axis_or_dim(axis, dim), values.ndim)
    if isinstance(groups, Groups) and groups.size != values.shape[axis]:
        raise ValueError(
            f"values has shape {tuple(values.shape)}, but groups has {groups.size} groups. "
            f"Give one row for each group along axis {axis}."
        )
    return backend.gather(values, as_partition(backend, groups, values.shape[axis], values, length=None), axis)


def _normalise(x: ArrayLike, groups: GroupsLike, axis: int, size: int | None, temperature: float, log: bool) -> Array:
    backend = backend_of(x)
    x = backend.as_float(backend.as_data(x, "x", is_operand=True))
    axis = one_axis(axis, x.ndim)
    partition = as_partition(backend, groups, size, x, x.shape[axis])
    scale = inverse_temperature(temperature, x.dtype)
    partition = without_many_empty_groups(backend, partition)
    position = memory_position(backend, x, axis)
    result = backend.softmax(backend.moveaxis(x, axis, position), position, groups=partition, scale=scale, log=log)
    return backend.moveaxis(result, position, axis)


def reduce_floats(
    backend: Backend[Data], x: Data, groups: Partition, axis: int, how: str, fill: float, ddof: float
) -> Data:
    if how == "logsumexp":
        return backend.logsumexp(x, axis, groups=groups)
    if how in ("argmin", "argmax"):
        return backend.extreme(x, groups, axis, largest=how == "argmax")[1]
    if how in ("min", "max") and backend.needs_grad(x):
        return backend.extreme(x, groups, axis, largest=how == "max", fill=fill)[0]
    return backend.reduce(x, groups, axis, how, fill=fill, ddof=ddof)


def _reduce_integers(backend: Backend[Array], x: Array, groups: Partition, axis: int, how: str, fill: float) -> Array:
    """Reduces integers and booleans as int64, the one integer type that the engines know."""
    wide = backend.astype(x, backend.int64)
    if how in ("sum", "prod"):  # Their bits are the same with and without a sign.
        result = backend.reduce(wide, groups, axis, how)
        return backend.astype(result, x.dtype) if x.dtype == backend.uint64 else result
    # Flipping the sign bit puts uint64 in the order of int64.
    offset = _SIGN_BIT if x.dtype == backend.uint64 else 0
    wants_positions = how in ("argmin", "argmax")
    fill = 0 if wants_positions else _integer_fill(backend, x, fill) + offset
    ordered = wide ^ offset if offset else wide
    values, positions = backend.extreme(ordered, groups, axis, largest=how in ("max", "argmax"), fill=fill)
    return positions if wants_positions else backend.astype(values ^ offset if offset else values, x.dtype)


def _integer_fill(backend: Backend[Array], x: Array, fill: float) -> int:
    kind = backend.kind(x)
    span = 2 if kind == "b" else 2 ** (8 * x.itemsize)
    lowest = -span // 2 if kind == "i" else 0
    if number(fill, "fill") % 1 != 0 or not lowest <= int(fill) < lowest + span:
        raise ValueError(f"fill is {fill}, which {x.dtype} cannot hold. Choose another fill, or cast x to a float.")
    return int(fill)
