"""`Groups`: an index, a pointer, sizes or keys, checked once and reusable."""

from typing import Any, TypeAlias

from ._arguments import as_vector, backend_of, count
from ._backends import Backend, arrays
from ._types import Array, ArrayLike, Data, Partition

_MOST_GROUPS_PER_ROW, _FEW_GROUPS = 16, 256


class Groups:
    """The group of each row along an axis.

    Every grouped function also takes a plain index. A `Groups` pays off when it serves several calls, because the
    check and the sort are done once. It holds its own copy of the index, and serves arrays and tensors alike.

    Args:
        index: `(rows,)` integers from 0 to `size - 1`, in any order.
        size: The number of groups. By default, the largest index plus one.

    Example:
        >>> groups = Groups([2, 0, 2])
        >>> groups.size, groups.counts
        (3, array([1, 0, 2]))
    """

    def __init__(self, index: ArrayLike, size: int | None = None) -> None:
        backend = backend_of(index)
        index = as_vector(backend, backend.as_data(index, "index"), "index")
        self._hold(backend.partition(index, None if size is None else count(size, "size"), "index", copies=True))

    def _hold(self, partition: Partition) -> "Groups":
        self._partition = partition
        self._keys: Array | None = None
        self._moved: dict[tuple[object, int | None], Partition] = {}
        self._backend().check(partition)
        return self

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
    def from_keys(cls, keys: ArrayLike) -> "Groups":
        """Makes one group for each distinct key: strings, sparse integers, dates, or a pandas column.

        Groups are numbered in the order of their sorted keys, and rows keep their order.

        >>> groups = Groups.from_keys(["bus", "air", "bus"])
        >>> groups.keys.tolist(), groups.index
        (['air', 'bus'], array([1, 0, 1]))
        """
        from ._backends.keys import factorize  # Few programs need it, so importing softreduce does not wait for it.

        backend = backend_of(keys)
        if backend is arrays:
            distinct, index = factorize(keys)
        else:
            distinct, index = factorize(arrays.as_data(keys.cpu(), "keys"))
            distinct, index = keys.new_tensor(distinct), keys.new_tensor(index, dtype=backend.int64)
        groups = cls.__new__(cls)._hold(Partition(index, None, len(distinct), len(index), "keys"))
        groups._keys = distinct
        return groups

    @property
    def size(self) -> int:
        """The number of groups, empty ones included."""
        return self._partition.size

    @property
    def index(self) -> Array:
        """`(rows,)`: the group of each row, as a copy."""
        return self._backend().copy(self._backend().index_of(self._partition))

    @property
    def counts(self) -> Array:
        """`(size,)`: the number of rows in each group."""
        return self._backend().counts_of(self._partition)

    @property
    def keys(self) -> Array | None:
        """`(size,)`: the key of each group after `from_keys`, and None otherwise."""
        return self._keys

    def __repr__(self) -> str:
        return f"Groups(size={self.size})"

    def __getstate__(self) -> tuple[Any, ...]:
        held = self._partition
        index, ptr = (each if each is None else self._backend().copy(each) for each in (held.index, held.ptr))
        return index, ptr, held.size, held.length, held.name, self._keys

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._hold(Partition(*state[:-1]))
        self._keys = state[-1]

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
        if backend is not arrays and self._backend() is not arrays and source.is_cpu:
            source = source.to(device)
        source = backend.as_companion(source, x, "groups")
        index, ptr = (None, source) if held.index is None else (source, None)
        moved = Partition(index, ptr, held.size, held.length if known or length is None else length, held.name)
        if backend.is_plain(source):
            self._moved[device, length] = moved
        return moved


GroupsLike: TypeAlias = Groups | ArrayLike  # The latter is a 1-D index.


def as_partition(
    backend: Backend[Data],
    groups: GroupsLike,
    size: int | None,
    x: Data,
    length: int | None,
    name: str = "groups",
    keeps: bool = False,
) -> Partition:
    """Returns the `groups` argument of a public function, for data `x` with `length` rows if that is known.

    With `keeps`, a backward pass may follow even if `x` needs no gradient.
    """
    if type(groups) is Partition:  # One function of ours is calling another.
        return groups
    if size is not None:
        size = count(size, "size")
    if isinstance(groups, Groups):
        if size is not None and size != groups.size:
            raise ValueError(f"size is {size}, but {name} has {groups.size} groups. Give the size to Groups instead.")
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


def without_many_empty_groups(backend: Backend[Array], groups: Partition) -> Partition:
    """For results that empty groups do not change. Each would cost memory, and time for each element of a row."""
    if backend.is_exported() or groups.size <= _MOST_GROUPS_PER_ROW * groups.length + _FEW_GROUPS:
        return groups
    return backend.without_empty_groups(groups)
