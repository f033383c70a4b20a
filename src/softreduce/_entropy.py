"""The entropy of a softmax, along whole axes and within groups."""

from ._arguments import (
    FIRST_AXIS,
    LAST_AXIS,
    UNSET,
    axis_or_dim,
    backend_of,
    fx_leaf,
    inverse_temperature,
    one_axis,
)
from ._arguments.axes import Axes, as_lines, mask_like, sorted_axes
from ._groups import GroupsLike, for_each_group, grouped_rows
from ._types import ArrayLike


@fx_leaf
def entropy(
    logits: ArrayLike,
    axis: Axes = LAST_AXIS,
    *,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    dim: Axes = UNSET,
) -> ArrayLike:
    """Returns `-sum(p * log(p))` along `axis`, in nats, with `p = softmax(logits / temperature)`.

    It keeps its relative accuracy where one class is nearly certain. With no class left, it is 0.

    Args:
        logits: Logits of any shape. A logit of -inf adds 0, and one of +inf gives NaN.
        axis: An axis, a tuple of axes, or None for all of them. `dim` is another name for it.
        temperature: A positive number that divides the logits.
        where: Booleans or integers that broadcast to `logits`. False or 0 leaves a logit out, whatever it holds.

    Example:
        >>> entropy([[1.0, 1.0, 9.0], [50.0, 0.0, 9.0]], where=[1, 1, 0])
        array([6.93147181e-01, 9.83662422e-21])
    """
    backend = backend_of(logits)
    logits = backend.as_float(backend.as_data(logits, "logits", is_operand=True))
    scale = inverse_temperature(temperature, logits.dtype)
    axes = sorted_axes(axis_or_dim(axis, dim), logits.ndim)
    position, lines, mask = as_lines(backend, axes, logits, mask_like(backend, where, logits, "logits"))
    return backend.unbox(backend.entropy(lines, position, mask=mask, scale=scale).squeeze(position))


@fx_leaf
def group_entropy(
    logits: ArrayLike,
    groups: GroupsLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    dim: int = UNSET,
) -> ArrayLike:
    """Returns the `entropy` of each group of rows, which is 0 for an empty group.

    Args:
        logits: Logits of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        axis: The axis that the groups divide; the result has `size` rows along it. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        temperature: A positive number that divides the logits.
        where: Booleans or integers, of which False or 0 leaves a logit out, whatever it holds. If it is 1-D and as
            long as `axis`, it has one entry for each row, even if it would also fit the last axis. Any other
            broadcasts to `logits`, so pass the shape `(1, columns)` to mask columns.

    Example:
        >>> group_entropy([3.0, 7.0, 3.0, 5.0], [0, 1, 0, 0], where=[True, True, True, False])
        array([0.69314718, 0.        ])
    """
    backend = backend_of(logits)
    logits = backend.as_float(backend.as_data(logits, "logits", is_operand=True))
    axis = one_axis(axis_or_dim(axis, dim), logits.ndim)
    partition, mask = grouped_rows(backend, groups, size, logits, axis, where, "logits")
    scale = inverse_temperature(temperature, logits.dtype)
    position, logits, mask = as_lines(backend, (axis,), logits, mask)
    result = backend.entropy(logits, position, mask=mask, groups=partition, scale=scale)
    return for_each_group(backend.moveaxis(result, position, axis), groups, axis)
