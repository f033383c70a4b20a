"""Reads lists, arrays and the columns of other libraries as NumPy arrays, for both backends."""

import sys

import numpy as np

from .._errors import SymbolicArgumentError
from .._types import ArrayLike

KINDS = {np.dtype(code): np.dtype(code).kind for code in "?bBhHiIlLqQefd"}
_HINTS = {
    **dict.fromkeys(["groups", "index"], " For groups named by such keys, use Groups.from_keys."),
    **dict.fromkeys(["target", "labels"], " To turn class names into ids, use Groups.from_keys(names).index."),
}


def as_real_array(x: ArrayLike, name: str) -> np.ndarray:
    """Returns anything but a tensor as an array of real numbers in native byte order."""
    if type(x) is not np.ndarray:
        x = _read(x, name)
    if x.dtype in KINDS or x.dtype.name == "bfloat16":
        return x
    native = x.dtype.newbyteorder("=") if x.dtype.kind in "iuf" else x.dtype
    if native not in KINDS:
        hint = _HINTS.get(name, "")
        raise TypeError(f"{name} has dtype {x.dtype}, but it must hold real numbers of up to 64 bits. Cast it.{hint}")
    return x.astype(native)


def _read(x: ArrayLike, name: str) -> np.ndarray:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(x, masked.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost. Pass its .data, with where=~mask "
            "where the function takes where=, or drop the masked rows."
        )
    torch = sys.modules.get("torch")
    if torch and isinstance(x, torch.fx.Proxy):
        raise SymbolicArgumentError(x, name)
    try:
        array = np.asarray(_decoded(x))
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error} For ragged data use the group_ functions.") from None
    if array.dtype == object and hasattr(x, "dtypes"):
        # pandas boxes nullable and mixed numeric columns.
        return np.asarray(np.where(np.asarray(x.isna()), np.nan, array).tolist())
    return array


def _decoded(column: ArrayLike) -> ArrayLike:
    """Returns an Arrow dictionary column as its values. NumPy would read a null there as some other value."""
    is_dictionary = hasattr(getattr(column, "type", None), "index_type")
    return column.cast(column.type.value_type) if is_dictionary else column
