"""Numbers arbitrary keys from 0, in sorted order."""

import numpy as np

from .._cpu.hashing import number_rows
from .._types import ArrayLike
from .reading import decoded

_FEW = 64


def factorize(keys: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct keys, and the position of each key among them."""
    keys = _as_keys(keys)
    if keys.dtype == object:
        return _factorize_objects(keys)
    if keys.dtype.kind in "fmM":
        _refuse_missing(keys, np.isnan(keys))
    if _is_sorted(keys[:_FEW]) and _is_sorted(keys):
        return _factorize_sorted(keys)
    # Hashing leaves only the distinct keys to sort. Adding 0 gives -0.0 the bits of 0.0.
    firsts, numbers = number_rows(np.ascontiguousarray(keys + 0 if keys.dtype.kind == "f" else keys))
    candidates = keys if firsts is None else keys.take(firsts)
    order, index = candidates.argsort(), np.empty(len(candidates), np.int64)
    distinct, index[order] = _factorize_sorted(candidates.take(order))
    return distinct, index if firsts is None else index.take(numbers)


def _is_sorted(keys: np.ndarray) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())


def _factorize_sorted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    index = is_new.astype(np.int64)
    index[:1] = 0
    return keys[is_new], index.cumsum(out=index)


def _as_keys(keys: ArrayLike) -> np.ndarray:
    if isinstance(keys, np.ma.MaskedArray):
        _refuse_missing(keys, np.ma.getmaskarray(keys))
    array = np.asarray(decoded(keys))
    if isinstance(keys, list | tuple) and array.dtype.kind in "USf" and set(map(type, keys)) not in ({str}, {float}):
        array = np.array(keys, dtype=object)  # NumPy would turn NaN into "nan", and round large integers.
    if array.ndim != 1:
        raise ValueError(f"keys has shape {array.shape}, but it must be 1-D, with one key per row.")
    if array.dtype.kind == "c":
        raise TypeError(f"keys has dtype {array.dtype}, but keys must have an order. Use real numbers or strings.")
    return array.astype(object) if array.dtype.kind in "TV" else array


def _factorize_objects(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = keys.tolist()
    try:
        distinct = set(rows)
        if any(map(_is_missing, distinct)):
            _refuse_missing(keys, np.array([_is_missing(key) for key in rows]))
        numbers = {key: number for number, key in enumerate(sorted(distinct))}
    except TypeError as error:
        raise TypeError(f"keys must be hashable and have an order, but {error}. Convert them to one type.") from None
    index = np.fromiter(map(numbers.__getitem__, rows), np.int64, len(rows))
    return np.fromiter(numbers, object, len(numbers)), index


def _is_missing(key: object) -> bool:
    if isinstance(key, tuple):  # A row of a MultiIndex or of a record array.
        return any(map(_is_missing, key))
    same = key == key  # pandas.NA answers with itself.
    return key is None or (same is not True and same is not np.True_)


def _refuse_missing(keys: np.ndarray, missing: np.ndarray) -> None:
    if missing.any():
        at = missing.argmax()
        raise ValueError(f"keys[{at}] is {keys[at]}, a missing key. Drop such rows, or give them a key of their own.")
