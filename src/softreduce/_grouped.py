"""Softmax, reductions and gather within groups of rows."""

from typing import get_args

from ._arguments import (
    FIRST_AXIS,
    UNSET,
    as_factors,
    axis_or_dim,
    backend_of,
    choice,
    fx_leaf,
    inverse_temperature,
    number,
    one_axis,
)
from ._arguments.axes import as_lines, for_rows_or_elements, with_a_row
from ._arguments.integers import as_ordinals, from_ordinals, ordinal_fill
from ._backends import Backend
from ._groups import (
    Groups,
    GroupsLike,
    as_partition,
    for_each_group,
    grouped_rows,
    kept_rows,
    without_many_empty_groups,
)
from ._ordering import group_quantile
from ._types import EVERY_ELEMENT, Array, ArrayLike, Data, Partition, Reduction, Selection

REDUCTIONS = get_args(Reduction)
_EXACT_ON_INTEGERS = ("sum", "prod", "min", "max", "argmin", "argmax", "count")
_WEIGHTED = ("sum", "mean", "var", "std", "logsumexp")


@fx_leaf
def group_softmax(
    x: ArrayLike,
    groups: GroupsLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    dim: int = UNSET,
) -> ArrayLike:
    """Returns the softmax of each group of rows, in the rows' own order.

    Args:
        x: Logits of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        axis: The axis that the groups divide. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        temperature: A positive number that divides the logits.
        where: Booleans or integers, of which False or 0 leaves a logit out, with probability 0. If it is 1-D and as
            long as `axis`, it has one entry for each row. Any other broadcasts to `x`.

    Example:
        >>> group_softmax([3.0, 7.0, 3.0], [0, 1, 0])
        array([0.5, 1. , 0.5])
    """
    return _normalise(x, groups, axis_or_dim(axis, dim), size, temperature, where, log=False)


@fx_leaf
def group_log_softmax(
    x: ArrayLike,
    groups: GroupsLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    dim: int = UNSET,
) -> ArrayLike:
    """Returns the logarithm of `group_softmax`, whose arguments it takes.

    Example:
        >>> group_log_softmax([3.0, 3.0], [0, 0])
        array([-0.69314718, -0.69314718])
    """
    return _normalise(x, groups, axis_or_dim(axis, dim), size, temperature, where, log=True)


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
    where: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    skipna: bool = False,
    dim: int = UNSET,
) -> ArrayLike:
    """Reduces each group of rows to one row.

    Args:
        x: Data of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        reduce: "sum", "mean", "prod", "min", "max", "argmin", "argmax", "var", "std", "logsumexp", "count" or
            "median".
        axis: The axis that the groups divide; the result has `size` rows along it. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        fill: The mean, median, min, max, var or std of an empty group. Its sum and count are 0, its prod 1, its
            logsumexp -inf, and its argmin and argmax the length of the axis.
        ddof: var and std divide by `count - ddof`, and give `fill` where that is not positive.
        where: Booleans or integers, of which False or 0 leaves an element out, whatever it holds. If it is 1-D and as
            long as `axis`, it has one entry for each row. Any other broadcasts to `x`.
        weight: How many times each element counts in a sum, mean, var, std or logsumexp, with a shape that is read like
            that of `where`. The sum of the weights takes the place of the count. It gets a gradient.
        skipna: Whether an element is left out if it or its weight is NaN. Otherwise NaN spreads to its group's result.

    Example:
        >>> group_reduce([1.0, 2.0, 4.0], [2, 0, 2], "mean")
        array([2. , 0. , 2.5])
        >>> group_reduce([1.0, float("nan"), 4.0], [0, 0, 0], "mean", weight=[2, 5, 1], skipna=True)
        array([2.])
    """
    backend = backend_of(x)
    x = backend.as_data(x, "x", is_operand=True)
    choice(reduce, REDUCTIONS, "reduce")
    if weight is not None and reduce not in _WEIGHTED:
        raise ValueError(f"reduce is {reduce!r}, which takes no weight. Only {', '.join(_WEIGHTED)} do.")
    if reduce == "median":
        return group_quantile(x, groups, 0.5, axis, size=size, fill=fill, where=where, skipna=skipna, dim=dim)
    axis = one_axis(axis_or_dim(axis, dim), x.ndim)
    partition, mask = grouped_rows(backend, groups, size, x, axis, where, "x", keeps=weight is not None)
    ddof, is_float = number(ddof, "ddof"), backend.kind(x) == "f"
    if not ddof >= 0:
        raise ValueError(f"ddof is {ddof}, but it must be 0 or more.")
    is_exact = not is_float and weight is None and reduce in _EXACT_ON_INTEGERS
    if not (is_float or is_exact):
        x = backend.astype(x, backend.widest_float(x))
    if weight is not None:
        weight = as_factors(backend, backend.as_companion(weight, x, "weight"), x)
        weight = for_rows_or_elements(backend, weight, "weight", x, "x", axis)
    position, x, mask, weight = as_lines(backend, (axis,), x, mask, weight)
    selection = None
    if weight is not None or mask is not None or skipna or reduce == "count":
        selection = Selection(weight, mask, bool(skipna) and not is_exact)
    if is_exact:
        result = _reduce_integers(backend, x, partition, position, reduce, fill, selection)
    else:
        result = reduce_floats(backend, x, partition, position, reduce, number(fill, "fill"), ddof, selection)
        result = result if is_float else backend.astype(result, backend.default_float())
    return for_each_group(backend.moveaxis(result, position, axis), groups, axis)


@fx_leaf
def group_gather(values: ArrayLike, groups: GroupsLike, axis: int = FIRST_AXIS, *, dim: int = UNSET) -> ArrayLike:
    """Gives each row the value of its group: the adjoint of a grouped sum. A row that is left out gets 0.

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
    partition = as_partition(backend, groups, values.shape[axis], values, length=None, is_masked=True)
    if (kept := kept_rows(backend, groups, values, axis)) is None:
        return backend.gather(values, partition, axis)
    gathered = backend.gather(with_a_row(backend, values, axis), partition, axis)
    return backend.astype(backend.where(kept, gathered, 0), values.dtype)


def _normalise(
    x: ArrayLike,
    groups: GroupsLike,
    axis: int,
    size: int | None,
    temperature: float,
    where: ArrayLike | None,
    log: bool,
) -> Array:
    backend = backend_of(x)
    x = backend.as_float(backend.as_data(x, "x", is_operand=True))
    axis = one_axis(axis, x.ndim)
    partition, mask = grouped_rows(backend, groups, size, x, axis, where, "x")
    scale = inverse_temperature(temperature, x.dtype)
    partition = without_many_empty_groups(backend, partition)
    position, x, mask = as_lines(backend, (axis,), x, mask)
    result = backend.softmax(x, position, mask=mask, groups=partition, scale=scale, log=log)
    return backend.moveaxis(result, position, axis)


def reduce_floats(
    backend: Backend[Data],
    x: Data,
    groups: Partition,
    axis: int,
    how: str,
    fill: float,
    ddof: float,
    selection: Selection[Data] | None = None,
) -> Data:
    if how == "logsumexp":
        weight, mask, skips_nan = selection or EVERY_ELEMENT
        if weight is None and not skips_nan:
            return backend.logsumexp(x, axis, mask=mask, groups=groups)
        if weight is None:
            weight = for_rows_or_elements(backend, backend.filled(x, (x.shape[axis],), 1), "weight", x, "x", axis)
        return backend.weighted_logsumexp(x, weight, mask, groups, axis, skips_nan, False)[0]
    if selection is None and how in ("argmin", "argmax"):
        return backend.extreme(x, groups, axis, largest=how == "argmax")[1]
    if selection is None and how in ("min", "max") and backend.needs_grad(x):
        return backend.extreme(x, groups, axis, largest=how == "max", fill=fill)[0]
    return backend.reduce(x, groups, axis, how, fill=fill, ddof=ddof, selection=selection)


def _reduce_integers(
    backend: Backend[Array],
    x: Array,
    groups: Partition,
    axis: int,
    how: str,
    fill: float,
    selection: Selection[Array] | None,
) -> Array:
    if how in ("sum", "prod", "count"):  # Their bits are the same with and without a sign.
        result = backend.reduce(backend.astype(x, backend.int64), groups, axis, how, selection=selection)
        return backend.astype(result, x.dtype) if x.dtype == backend.uint64 and how != "count" else result
    wants_positions = how in ("argmin", "argmax")
    fill, ordered = 0 if wants_positions else ordinal_fill(backend, x, fill), as_ordinals(backend, x)
    if selection is None:
        result = backend.extreme(ordered, groups, axis, largest=how.endswith("max"), fill=fill)[int(wants_positions)]
    else:
        result = backend.reduce(ordered, groups, axis, how, fill=fill, selection=selection)
    return result if wants_positions else from_ordinals(backend, result, x)
