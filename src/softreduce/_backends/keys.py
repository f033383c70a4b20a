"""Numbers arbitrary keys from 0, in sorted order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _cpu
from .._cpu.hashing import number_rows
from .._types import ArrayLike
from .columns import Coded, coded, named_columns

_FEW = 64


class Numbered(NamedTuple):
    distinct: ArrayLike  # In the order of their numbers.
    index: ArrayLike  # Each row's number, or -1 if its key is missing.
    has_missing: bool


def factorize(given: Sequence[ArrayLike], *, drops_missing: bool) -> Numbered:
    """Takes columns and frames. The distinct keys of several columns are a record array."""
    named = [pair for each in given for pair in named_columns(each)]
    if not named:
        raise TypeError("from_keys needs at least one column of keys.")
    names = [name for name, _ in named]
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        names = [f"f{at}" for at in range(len(names))]
    labels = ["keys"] if len(named) == 1 else [f"the key column {name}" for name in names]
    columns = [_numbered(column, label, drops_missing) for (_, column), label in zip(named, labels, strict=True)]
    if len({len(each.index) for each in columns}) > 1:
        lengths = ", ".join(str(len(each.index)) for each in columns)
        raise ValueError(f"The key columns have the lengths {lengths}, but each needs one key per row.")
    return columns[0] if len(columns) == 1 else _combined(columns, names)


def _combined(columns: list[Numbered], names: list[Any]) -> Numbered:
    (_, index, has_missing), fields = columns[0], [columns[0].distinct]
    for column in columns[1:]:
        width = max(len(column.distinct), 1)
        pairs = np.multiply(index, width, dtype=np.int32 if len(fields[0]) * width < 2**31 else np.int64) + column.index
        has_missing = has_missing or column.has_missing
        distinct, index, _ = _without((index < 0) | (column.index < 0), pairs) if has_missing else _of_array(pairs)
        fields = [*[each.take(distinct // width) for each in fields], column.distinct.take(distinct % width)]
    return Numbered(np.rec.fromarrays(fields, names=names), index, has_missing)


def _numbered(column: ArrayLike, label: str, drops_missing: bool) -> Numbered:
    found = coded(column)
    keys: ArrayLike = _as_keys(column) if found is None else None
    numbered = _of_array(keys) if found is None else _of_codes(found)
    if numbered.has_missing and not drops_missing:
        at = numbered.index.argmin()
        raise ValueError(
            f"{label}[{at}] is {None if keys is None else keys[at]}, a missing key. Pass dropna=True to leave such "
            "rows out, or give them a key of their own."
        )
    return numbered


def _as_keys(keys: ArrayLike) -> ArrayLike:
    array = keys if isinstance(keys, np.ma.MaskedArray) else np.asarray(keys)
    if isinstance(keys, list | tuple) and array.dtype.kind in "USf" and set(map(type, keys)) not in ({str}, {float}):
        array = np.array(keys, dtype=object)  # NumPy would turn NaN into "nan", and round large integers.
    if array.ndim != 1:
        raise ValueError(
            f"keys has shape {array.shape}, but it must be 1-D. Pass several columns as several arguments."
        )
    return array


def _of_codes(column: Coded) -> Numbered:
    """Drops the values that do not occur, and sorts the others."""
    values, codes, is_in_order = column
    shifted = np.add(codes, 1, dtype=np.int32 if len(values) < 2**31 - 1 else np.int64, casting="unsafe")
    occurs = _cpu.plan_of(_cpu.partition(shifted, len(values) + 1, "the codes")).counts() > 0
    used, numbers = values if occurs[1:].all() else values[occurs[1:]], np.full(len(occurs), -1, shifted.dtype)
    if is_in_order and not _find_missing(used).any():
        found = Numbered(used, np.arange(len(used)), False)
        if used is values:
            return Numbered(values.copy(), np.subtract(shifted, 1, out=shifted), bool(occurs[0]))
    else:
        found = _of_array(used)
    numbers[1:][occurs[1:]] = found.index
    return Numbered(found.distinct, numbers.take(shifted), bool(occurs[0]) or found.has_missing)


def _find_missing(keys: np.ndarray) -> np.ndarray:
    return np.isnan(keys) if keys.dtype.kind in "fmM" else np.zeros(0, bool)


def _of_array(keys: ArrayLike) -> Numbered:
    if isinstance(keys, np.ma.MaskedArray):
        return _without(np.ma.getmaskarray(keys), keys.data)
    if keys.dtype.kind == "c":
        raise TypeError(f"keys has dtype {keys.dtype}, but keys must have an order. Use real numbers or strings.")
    if keys.dtype.kind in "OTV":
        return _of_objects(keys.tolist())
    if (missing := _find_missing(keys)).any():
        return _without(missing, keys)
    if keys.dtype.kind in "iu" and keys.itemsize > 2 and len(keys):
        lowest, highest = int(keys.min()), int(keys.max())
        if highest - lowest < 2 * len(keys):  # A table of the whole range is then cheaper than hashing.
            values = np.arange(highest - lowest + 1, dtype=keys.dtype) + keys.dtype.type(lowest)
            return _of_codes(Coded(values, keys - keys.dtype.type(lowest) if lowest else keys, is_in_order=True))
    if _is_sorted(keys[:_FEW]) and _is_sorted(keys):
        return _of_sorted(keys)
    # Hashing leaves only the distinct keys to sort. Adding 0 gives -0.0 the bits of 0.0.
    firsts, numbers = number_rows(np.ascontiguousarray(keys + 0 if keys.dtype.kind == "f" else keys))
    candidates = keys if firsts is None else keys.take(firsts)
    order, index = candidates.argsort(), np.empty(len(candidates), np.int64)
    distinct, index[order], _ = _of_sorted(candidates.take(order))
    return Numbered(distinct, index if firsts is None else index.take(numbers), False)


def _without(missing: np.ndarray, keys: np.ndarray) -> Numbered:
    others, index = _of_array(keys[~missing]), np.full(len(keys), -1)
    index[~missing] = others.index
    return Numbered(others.distinct, index, others.has_missing or bool(missing.any()))


def _is_sorted(keys: np.ndarray) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())


def _of_sorted(keys: np.ndarray) -> Numbered:
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    index = is_new.astype(np.int64)
    index[:1] = 0
    return Numbered(keys[is_new], index.cumsum(out=index), False)


def _of_objects(rows: list[Any]) -> Numbered:
    try:
        numbers = dict.fromkeys(rows, -1)
        distinct = sorted(key for key in numbers if type(key) is str or not _is_missing(key))
    except TypeError as error:
        raise TypeError(f"keys must be hashable and have an order, but {error}. Convert them to one type.") from None
    numbers.update(zip(distinct, range(len(distinct)), strict=True))
    index = np.fromiter(map(numbers.__getitem__, rows), np.int64, len(rows))
    return Numbered(np.fromiter(distinct, object, len(distinct)), index, len(distinct) < len(numbers))


def _is_missing(key: object) -> bool:
    if isinstance(key, tuple):  # A row of a MultiIndex or of a record array.
        return any(map(_is_missing, key))
    same = key == key  # pandas.NA answers with itself.
    return key is None or (same is not True and same is not np.True_)
