"""`Groups`: an index, a pointer, sizes or keys, checked once and reusable."""

from typing import Any, NamedTuple, TypeAlias

from ._arguments import as_vector, backend_of, count, integer
from ._arguments.axes import as_mask, broadcast_like, lined_up
from ._backends import Backend, arrays
from ._types import Array, ArrayLike, Data, Partition

_MOST_GROUPS_PER_ROW, _FEW_GROUPS = 16, 256


class _LeftOut(NamedTuple):
    kept: ArrayLike  # `(rows,)` booleans.
    marker: int  # What `Groups.index` shows for the others.
    has_no_group: bool  # The partition has one all the same, since its rows must lie somewhere.


class Groups:
    """The group of each row along an axis.

    Every grouped function also takes a plain index. A `Groups` pays off when it serves several calls, because the
    check and the sort are done once. It holds its own copy of the index, and serves arrays and tensors alike.

    Args:
        index: `(rows,)` integers from 0 to `size - 1`, in any order.
        size: The number of groups. By default, the largest index plus one.
        ignore_index: A value, such as -1, that means "no group". Its rows are *left out*: they change no result,
            whatever they hold, and their probability, gathered value and gradient are 0.

    Example:
        >>> groups = Groups([2, 0, 2])
        >>> groups.size, groups.counts
        (3, array([1, 0, 2]))
    """

    def __init__(self, index: ArrayLike, size: int | None = None, *, ignore_index: int | None = None) -> None:
        backend = backend_of(index)
        index = as_vector(backend, backend.as_data(index, "index"), "index")
        size = None if size is None else count(size, "size")
        if ignore_index is None:
            self._hold(backend.partition(index, size, "index", copies=True))
        else:
            self._hold_part(backend, backend.astype(index, backend.int64), size, integer(ignore_index, "ignore_index"))

    def _hold(self, partition: Partition, left_out: _LeftOut | None = None) -> "Groups":
        self._partition, self._left_out = partition, left_out
        self._keys: Array | None = None
        self._moved: dict[tuple[object, int | None], Partition] = {}
        self._backend().check(partition)
        return self

    def _hold_part(self, backend: Backend[Any], index: ArrayLike, size: int | None, marker: int) -> "Groups":
        """Rows that are left out join the last group, behind a mask. A sorted index with padding then stays sorted."""
        kept, has_no_group = index != marker, False
        if not backend.is_traced(index):
            if kept.all():
                return self._hold(backend.partition(index, size, "index", copies=True))
            has_no_group = not size and not kept.any()
        filled = backend.where(kept, index, backend.highest(backend.where(kept, index, 0), 0))
        if not backend.is_traced(index) and size is not None and not has_no_group and filled.max() >= size:
            filled = backend.where(kept, index, 0)  # So that the error names a row that is to blame.
        partition = backend.partition(filled, 1 if has_no_group else size, "index")
        return self._hold(partition, _LeftOut(kept, marker, has_no_group))

    def _source(self) -> ArrayLike:
        return self._partition.ptr if self._partition.index is None else self._partition.index

    def _backend(self) -> Backend[Array]:
        return backend_of(self._source())

    @classmethod
    def from_ptr(cls, ptr: ArrayLike) -> "Groups":
        """Makes group `g` of the rows `ptr[g]:ptr[g + 1]`. The pointer starts at 0 and ends at the number of rows.

        >>> Groups.from_ptr([0, 2, 2, 3]).index
        array([0, 0, 2])
        """
        backend = backend_of(ptr)
        ptr = backend.copy(as_vector(backend, backend.as_data(ptr, "ptr"), "ptr"))
        if ptr.shape[0] == 0:
            raise ValueError("ptr is empty, but it needs one entry more than there are groups. For none, pass [0].")
        # Reading the last entry would stall a GPU or end a trace, so there the data's length is checked against it.
        length = -1 if backend.is_traced(ptr) else int(ptr[-1])
        return cls.__new__(cls)._hold(Partition(None, ptr, ptr.shape[0] - 1, length, "ptr"))

    @classmethod
    def from_sizes(cls, sizes: ArrayLike) -> "Groups":
        """Makes consecutive groups with the given numbers of rows.

        >>> Groups.from_sizes([2, 0, 1]).index
        array([0, 0, 2])
        """
        backend = backend_of(sizes)
        sizes = as_vector(backend, backend.as_data(sizes, "sizes"), "sizes")
        sizes = backend.copy(sizes)
        if not backend.is_traced(sizes) and (sizes < 0).any():
            at = int(sizes.argmin())
            raise ValueError(f"sizes[{at}] is {int(sizes[at])}, but a group's size must be 0 or more.")
        return cls.from_ptr(backend.ptr_of_sizes(sizes))

    @classmethod
    def from_keys(cls, *columns: ArrayLike, dropna: bool = False) -> "Groups":
        """Makes one group for each distinct key that occurs, such as a string, a sparse integer or a date.

        Groups are numbered in the order of their sorted keys, and an ordered categorical sorts in its own order. Rows
        keep their order. A Series is read by position: its index plays no part.

        Args:
            *columns: One or more lists, arrays, tensors, or columns or frames of pandas, Polars or Arrow.
            dropna: Whether a row with a missing key is left out. Otherwise it is an error.

        >>> groups = Groups.from_keys(["bus", "air", "bus", None], dropna=True)
        >>> groups.keys.tolist(), groups.index
        (['air', 'bus'], array([ 1,  0,  1, -1]))
        >>> Groups.from_keys(["bus", "air", "bus"], [2, 2, 1]).keys.tolist()
        [('air', 2), ('bus', 1), ('bus', 2)]
        """
        from ._backends.keys import factorize  # Few programs need it, so importing softreduce does not wait for it.

        tensors = [each for each in columns if backend_of(each) is not arrays]
        readable = [x if backend_of(x) is arrays else arrays.as_data(x.cpu(), "keys") for x in columns]
        distinct, index, has_missing = factorize(readable, drops_missing=bool(dropna))
        backend, groups = backend_of(tensors[0] if tensors else index), cls.__new__(cls)
        if tensors:
            index = tensors[0].new_tensor(index, dtype=backend.int64)
            distinct = tensors[0].new_tensor(distinct) if len(columns) == 1 else distinct
        if has_missing:
            groups._hold_part(backend, index, len(distinct), marker=-1)
        else:
            groups._hold(Partition(index, None, len(distinct), len(index), "keys"))
        groups._keys = distinct
        return groups

    @property
    def size(self) -> int:
        """The number of groups, empty ones included."""
        return 0 if self._left_out is not None and self._left_out.has_no_group else self._partition.size

    @property
    def index(self) -> Array:
        """`(rows,)`: the group of each row, as a copy. A row that is left out has its `ignore_index`, or -1."""
        backend, left_out = self._backend(), self._left_out
        index = backend.index_of(self._partition)
        return backend.copy(index) if left_out is None else backend.where(left_out.kept, index, left_out.marker)

    @property
    def counts(self) -> Array:
        """`(size,)`: the number of rows in each group."""
        backend = self._backend()
        if self._left_out is None:
            return backend.counts_of(self._partition)
        return backend.reduce(backend.astype(self._left_out.kept, backend.int64), self._partition, 0, "sum")[
            : self.size
        ]

    @property
    def keys(self) -> Array | None:
        """`(size,)`: the key of each group after `from_keys`, and None otherwise. Several columns give records."""
        return self._keys

    def __repr__(self) -> str:
        return f"Groups(size={self.size})"

    def __getstate__(self) -> tuple[Any, ...]:
        held = self._partition
        index, ptr = (each if each is None else self._backend().copy(each) for each in (held.index, held.ptr))
        state = index, ptr, held.size, held.length, held.name, self._keys
        return state if self._left_out is None else (*state, *self._left_out)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._hold(Partition(*state[:5]), _LeftOut(*state[6:]) if state[6:] else None)
        self._keys = state[5]

    def _partition_for(self, backend: Backend[Data], x: Data, length: int | None) -> Partition:
        """Returns the partition in the kind of `x` and on its device."""
        held, source, device = self._partition, self._source(), backend.device(x)
        known = held.has_length
        if known and self._backend().device(source) == device:
            return held
        if not known:
            length = self._backend().read_count(source[-1]) if length is None else length
        if self._moved and (device, length) in self._moved:
            return self._moved[device, length]
        source = _moved(backend, source, x)
        index, ptr = (None, source) if held.index is None else (source, None)
        moved = Partition(index, ptr, held.size, held.length if known or length is None else length, held.name)
        if backend.is_plain(source):
            self._moved[device, length] = moved
        return moved


def _moved(backend: Backend[Data], held: ArrayLike, x: Data) -> Data:
    if backend is not arrays and backend_of(held) is not arrays and held.is_cpu:
        held = held.to(backend.device(x))
    return backend.as_companion(held, x, "groups")


GroupsLike: TypeAlias = Groups | ArrayLike  # The latter is a 1-D index.


def as_partition(
    backend: Backend[Data],
    groups: GroupsLike,
    size: int | None,
    x: Data,
    length: int | None,
    name: str = "groups",
    keeps: bool = False,
    is_masked: bool = False,
) -> Partition:
    """Returns the `groups` argument of a public function, for data `x` with `length` rows if that is known.

    With `keeps`, a backward pass may follow even if `x` needs no gradient. With `is_masked`, the caller sees to
    the rows that are left out.
    """
    if type(groups) is Partition:  # One function of ours is calling another.
        return groups
    if size is not None:
        size = count(size, "size")
    if isinstance(groups, Groups):
        if size is not None and size != groups.size:
            raise ValueError(f"size is {size}, but {name} has {groups.size} groups. Give the size to Groups instead.")
        if groups._left_out is not None and not is_masked:
            raise ValueError(f"{name} leaves rows out, which the edge functions do not support. Drop those edges.")
        partition = groups._partition_for(backend, x, length)
    else:
        index = as_vector(backend, backend.as_index(groups, x, name), name)
        # The backward pass reads the index again, and the caller may have changed it by then.
        copies = backend.records_grad() if keeps else backend.needs_grad(x)
        partition = backend.partition(index, size, name, copies)
    if length is not None and partition.length != length:
        raise ValueError(
            f"{name} covers {partition.length} rows, but the data of shape {tuple(x.shape)} has {length} along its "
            "axis. Give one group for each row, or choose another axis."
        )
    return partition


def kept_rows(backend: Backend[Data], groups: GroupsLike, x: Data, axis: int) -> Data | None:
    """Returns which rows the groups do not leave out, so that it broadcasts along `axis`. None stands for all."""
    if not isinstance(groups, Groups) or groups._left_out is None:
        return None
    return _moved(backend, groups._left_out.kept, x).reshape(-1, *[1] * (x.ndim - 1 - axis))


def grouped_rows(
    backend: Backend[Data],
    groups: GroupsLike,
    size: int | None,
    x: Data,
    axis: int,
    where: ArrayLike | None,
    name: str,
    keeps: bool = False,
) -> tuple[Partition, Data | None]:
    """Returns the partition, and in the shape of `x` the elements that neither it nor `where` leaves out."""
    partition = as_partition(backend, groups, size, x, x.shape[axis], keeps=keeps, is_masked=True)
    kept = kept_rows(backend, groups, x, axis)
    if where is not None:
        mask: ArrayLike = lined_up(as_mask(backend, where, x), x, axis)
        in_shape = broadcast_like(backend, mask, "where", x, name, rows_along=axis)
        if kept is None:
            return partition, in_shape
        kept = mask & kept
    return partition, None if kept is None else backend.broadcast_to(kept, x.shape)


def for_each_group(table: Data, groups: GroupsLike, axis: int) -> Data:
    """Drops the row of the one group that a partition has where all rows are left out."""
    has_no_group = isinstance(groups, Groups) and groups._left_out is not None and groups._left_out.has_no_group
    return table[(*[slice(None)] * axis, slice(0))] if has_no_group else table


def without_many_empty_groups(backend: Backend[Array], groups: Partition) -> Partition:
    """For results that empty groups do not change. Each would cost memory, and time for each element of a row."""
    if backend.is_exported() or groups.size <= _MOST_GROUPS_PER_ROW * groups.length + _FEW_GROUPS:
        return groups
    return backend.without_empty_groups(groups)
