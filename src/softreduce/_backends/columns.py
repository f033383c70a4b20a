"""Reads the key columns of pandas, Polars and Arrow as codes, by their own means and without importing them."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .._cpu.hashing import number_rows
from .._types import ArrayLike


class Coded(NamedTuple):
    """Each row's key is `values[code]`, and is missing for a code of -1. Some values may never occur."""

    values: np.ndarray
    codes: np.ndarray
    is_in_order: bool  # The values are distinct, and their groups are to come in this order.


def _library_of(x: object) -> str:
    names = [each.__module__.partition(".")[0] for each in type(x).__mro__]
    return next((each for each in names if each in ("pandas", "polars", "pyarrow")), "")


def named_columns(x: ArrayLike) -> list[tuple[object, ArrayLike]]:
    """Returns the columns of a frame, or the one column that `x` is, each with its name."""
    library = _library_of(x)
    if library == "pandas" and x.ndim == 2:
        return list(x.items())
    if library == "polars" and hasattr(x, "collect"):
        raise TypeError("keys is a LazyFrame, which has no values yet. Pass its .collect().")
    if library == "polars" and hasattr(x, "get_columns"):
        return [(each.name, each) for each in x.get_columns()]
    if library == "pyarrow" and hasattr(x, "column_names"):
        return list(zip(x.column_names, x.columns, strict=True))
    return [(getattr(x, "name", None), x)]


def coded(column: ArrayLike) -> Coded | None:
    """Returns None for a column that is best read as an array."""
    read = {"pandas": _of_pandas, "polars": _of_polars, "pyarrow": _of_arrow}.get(_library_of(column))
    return None if read is None else read(column)


def _of_pandas(column: Any) -> Coded | None:
    if column.dtype.name == "category":
        array = getattr(column, "array", column)
        return Coded(
            np.asarray(array.categories), array.codes, array.ordered or array.categories.is_monotonic_increasing
        )
    if getattr(column.dtype, "storage", None) == "pyarrow":
        return _of_arrow(sys.modules["pyarrow"].array(getattr(column, "array", column)))
    if isinstance(column.dtype, np.dtype) and (column.dtype.kind != "O" or hasattr(column, "levels")):
        return None
    sorts = not isinstance(column.dtype, np.dtype)  # pandas would find an order even for a mix of types.
    codes, values = sys.modules["pandas"].factorize(column, sort=sorts)
    return Coded(np.asarray(values), codes, sorts)


def _of_polars(column: Any) -> Coded | None:
    polars = sys.modules["polars"]
    if column.dtype == polars.Categorical:
        distinct = column.unique().drop_nulls()
        numbers = distinct.to_physical().to_numpy()
        ranks = np.full(int(numbers.max(initial=0)) + 2, -1)  # Its codes are shared with other columns.
        ranks[numbers] = np.arange(len(numbers))
        return Coded(distinct.cast(polars.String).to_numpy(), ranks.take(_physical(column, polars)), False)
    if column.dtype == polars.String:  # Polars has no factorisation, and casting to a categorical is slow.
        firsts, codes = number_rows(column.hash().to_numpy())
        is_exact = firsts is not None and column.gather(firsts).gather(codes).equals(column)
        return Coded(column.gather(firsts).to_numpy(), codes, False) if is_exact else None
    if column.dtype == polars.Enum:
        return Coded(column.dtype.categories.to_numpy(), _physical(column, polars), True)
    if not column.null_count():
        return None
    is_null = column.is_null().to_numpy()  # NumPy would get integers with nulls as floats, and round them.
    return Coded(column.drop_nulls().to_numpy(), np.where(is_null, -1, (~is_null).cumsum() - 1), False)


def _physical(column: Any, polars: Any) -> np.ndarray:
    return column.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()


def _of_arrow(column: Any) -> Coded:
    is_given = hasattr(column.type, "index_type")
    if is_given and any(each.dictionary.null_count for each in getattr(column, "chunks", [column])):
        column, is_given = column.cast(column.type.value_type), False
    column = column if is_given else column.dictionary_encode()
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    values, codes = column.dictionary, column.indices
    codes = (codes.cast("int64").fill_null(-1) if codes.null_count else codes).to_numpy()
    if is_given or "string" not in str(values.type):
        return Coded(values.to_numpy(zero_copy_only=False), codes, bool(column.type.ordered))
    values = values.cast("large_string")
    order, ranks = sys.modules["pyarrow.compute"].sort_indices(values), np.full(len(values) + 1, -1, np.int32)
    ranks[order.to_numpy()] = np.arange(len(values))  # Arrow sorts text faster than Python does.
    return Coded(values.take(order).to_numpy(zero_copy_only=False), ranks.take(codes), True)
