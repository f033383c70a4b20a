"""Sorting, top-k and quantiles within groups. All rest on the backends' `rank`."""

import math
from typing import Any

from ._arguments import FIRST_AXIS, UNSET, axis_or_dim, backend_of, count, fraction, fx_leaf, number, one_axis
from ._arguments.axes import with_a_row
from ._arguments.integers import as_ordinals, from_ordinals, ordinal_fill
from ._backends import Backend
from ._groups import GroupsLike, for_each_group, grouped_rows, kept_rows
from ._types import ArrayLike, Partition, Window


def _sortable(backend: Backend[Any], x: ArrayLike) -> ArrayLike:
    return x if backend.kind(x) == "f" else as_ordinals(backend, x)


class _Ranked:
    """The elements of each group by rank, within a window."""

    def __init__(
        self, backend: Backend[Any], x: Any, mask: Any, groups: Partition, axis: int, window: Window, descends: bool
    ) -> None:
        self._backend, self._axis = backend, axis
        positions, self.counts, self.nans = backend.rank(_sortable(backend, x), mask, groups, axis, descends, window)
        self._positions = with_a_row(backend, positions, axis)
        self.starts = backend.ptr_of_sizes(backend.counts_of(groups))[:-1].reshape(-1, *[1] * (x.ndim - 1 - axis))

    def positions(self, places: Any, exist: Any) -> Any:
        """A place is a group's start plus a rank. Where there is no such rank, the position is 0."""
        backend = self._backend
        return backend.where(exist, backend.take(self._positions, backend.where(exist, places, 0), self._axis), 0)


@fx_leaf
def group_argsort(
    x: ArrayLike, groups: GroupsLike, axis: int = FIRST_AXIS, *, descending: bool = False, dim: int = UNSET
) -> ArrayLike:
    """Returns the positions along `axis`, in the order of their groups and then of their values.

    Ties keep the rows' order, and NaN comes last in either direction. Rows that are left out follow all groups.

    Args:
        x: Data of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        axis: The axis that the groups divide. `dim` is another name for it.
        descending: Whether the values fall within each group. The groups always rise.

    Example:
        >>> group_argsort([5.0, 9.0, 2.0, 7.0], [1, 0, 1, 0])
        array([3, 1, 2, 0])
    """
    backend = backend_of(x)
    x = _sortable(backend, backend.as_data(x, "x"))
    axis = one_axis(axis_or_dim(axis, dim), x.ndim)
    partition, _ = grouped_rows(backend, groups, None, x, axis, None, "x")
    if (kept := kept_rows(backend, groups, x, axis)) is not None:
        index = backend.where(kept.reshape(-1), backend.index_of(partition), partition.size)
        partition, x = backend.partition(index, partition.size + 1, "groups"), backend.where(kept, x, 0)
    return backend.rank(x, None, partition, axis, bool(descending), Window(0.0, 0.0, partition.length)).positions


@fx_leaf
def group_topk(
    x: ArrayLike,
    groups: GroupsLike,
    k: int,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    largest: bool = True,
    fill: float = 0,
    dim: int = UNSET,
) -> tuple[ArrayLike, ArrayLike]:
    """Returns the `k` largest values of each group, from the largest down, and their positions along `axis`.

    Ties keep the rows' order, and NaN comes after all numbers.

    Args:
        x: Data of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        k: How many to take from each group.
        axis: The axis that the groups divide. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        largest: With False, the smallest are taken, from the smallest up.
        fill: Pads the values of a group that has fewer. Its positions are padded with the length of the axis.

    Returns:
        `(values, positions)`, each with the two axes `size` and `k` in place of `axis`. The values are differentiable.

    Example:
        >>> values, positions = group_topk([5.0, 9.0, 7.0], [0, 1, 0], k=2)
        >>> values.tolist(), positions.tolist()
        ([[7.0, 5.0], [9.0, 0.0]], [[2, 0], [1, 3]])
    """
    backend = backend_of(x)
    x, k = backend.as_data(x, "x"), count(k, "k")
    axis, is_float = one_axis(axis_or_dim(axis, dim), x.ndim), backend.kind(x) == "f"
    fill = number(fill, "fill") if is_float else ordinal_fill(backend, x, fill)
    partition, mask = grouped_rows(backend, groups, size, x, axis, None, "x")
    sortable, before, after = _sortable(backend, x), tuple(x.shape[:axis]), tuple(x.shape[axis + 1 :])
    ranked = _Ranked(backend, sortable, mask, partition, axis, Window(0.0, 0.0, k), descends=bool(largest))
    shape, flat = (*before, partition.size, k, *after), (*before, partition.size * k, *after)
    ranks = backend.arange(k, x).reshape(k, *[1] * len(after))
    exist = (ranks < ranked.counts.reshape(*before, partition.size, 1, *after)).reshape(flat)
    positions = ranked.positions(backend.broadcast_to(ranked.starts[:, None] + ranks, shape).reshape(flat), exist)
    values = backend.where(exist, backend.take(with_a_row(backend, sortable, axis), positions, axis), fill)
    values = backend.astype(values, x.dtype) if is_float else from_ordinals(backend, values, x)
    positions = backend.where(exist, positions, partition.length)
    return for_each_group(values.reshape(shape), groups, axis), for_each_group(positions.reshape(shape), groups, axis)


@fx_leaf
def group_quantile(
    x: ArrayLike,
    groups: GroupsLike,
    q: ArrayLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    fill: float = 0,
    where: ArrayLike | None = None,
    skipna: bool = False,
    dim: int = UNSET,
) -> ArrayLike:
    """Returns a quantile of each group, interpolated linearly between its two nearest values, as NumPy does.

    Args:
        x: Data of any shape, with one row along `axis` for each entry of `groups`.
        groups: A 1-D index, sorted or not, or a `Groups`.
        q: A number from 0 to 1, or a sequence of them. A sequence adds a first axis to the result.
        axis: The axis that the groups divide; the result has `size` rows along it. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        fill: The result of an empty group.
        where: Booleans or integers, of which False or 0 leaves an element out, as in `group_reduce`.
        skipna: Whether NaN is left out. Otherwise it makes its group's result NaN.

    Example:
        >>> group_quantile([1.0, 9.0, 3.0, 5.0], [0, 1, 0, 0], 0.75)
        array([4., 9.])
    """
    backend = backend_of(x)
    x, fill = backend.as_data(x, "x"), number(fill, "fill")
    axis = one_axis(axis_or_dim(axis, dim), x.ndim)
    is_sequence = isinstance(q, (list, tuple)) or getattr(q, "ndim", 0) > 0
    fractions = [fraction(each, "q") for each in (q if is_sequence else [q])]
    if not fractions:
        raise ValueError("q is empty, but it needs at least one number from 0 to 1.")
    partition, mask = grouped_rows(backend, groups, size, x, axis, where, "x")
    ranked = _Ranked(backend, x, mask, partition, axis, Window(min(fractions), max(fractions), 2), descends=False)
    dtype, wide = x.dtype if backend.kind(x) == "f" else backend.default_float(), backend.widest_float(x)
    values = with_a_row(backend, x if backend.kind(x) == "f" else backend.astype(x, wide), axis)
    exist, highest = ranked.counts > ranked.nans, backend.astype(ranked.counts - ranked.nans - 1, wide)

    def quantile(fraction: float) -> ArrayLike:
        rank = highest * fraction
        below = backend.astype(rank, backend.int64)
        share: ArrayLike = rank - below
        places = (ranked.starts + below, ranked.starts + below + (share > 0))
        lower, upper = (backend.astype(backend.take(values, ranked.positions(at, exist), axis), wide) for at in places)
        # Without a share, both are one element, which may be infinite and must then meet no 0.
        share = share + 0.5 * (share == 0)
        result = backend.where(exist, (lower * (1 - share) + upper * share).clip(lower, upper), fill)
        result = result if skipna else backend.where(ranked.nans == 0, result, math.nan)
        return for_each_group(backend.astype(result, dtype), groups, axis)

    return backend.stack([quantile(each) for each in fractions]) if is_sequence else quantile(fractions[0])
