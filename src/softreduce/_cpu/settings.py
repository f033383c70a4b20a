"""The compile-time values that most kernels share: vector types, and how rows lie in a vector."""

from typing import Any

from .compiler import setting
from .target import VECTOR_BYTES
from .vectors import VectorType, rows_in

LANES = setting("LANES")
REAL = setting("REAL")  # What the data is computed in: float32 for half precision, and otherwise its own type.
WIDE = setting("WIDE")  # float64, or int64 for integers.
KEY = setting("KEY")  # Integers as wide as REAL.
LONG = setting("LONG")  # int64
IS_DOUBLE = setting("IS_DOUBLE")

# With ALONG, a vector holds ROWS consecutive rows of WIDTH elements each, and ROW is the type of one.
# Otherwise it holds part of one row, and its lanes never mix.
ALONG = setting("ALONG")
ROWS = setting("ROWS")
WIDTH = setting("WIDTH")
ROW = setting("ROW")

# With STACK above 1, a vector holds that many BLOCKs of ROWS elements, each from a line of its own.
STACK = setting("STACK")
BLOCK = setting("BLOCK")

MOST_REGISTERS = VECTOR_BYTES // 16  # For one vector. AVX2 has half as many registers as AVX-512.


def computed_as(format: str) -> str:
    return "float32" if format in ("float16", "bfloat16") else format


def register_lanes(format: str) -> int:
    return VECTOR_BYTES // (8 if format.endswith("64") else 4)


def lanes_across(format: str, columns: int) -> int:
    """Returns the lanes for rows of `columns` elements: several registers, if that leaves few lanes idle."""
    lanes = register_lanes(format) * MOST_REGISTERS
    while lanes > register_lanes(format) and -columns % lanes > columns // 3:
        lanes //= 2
    return lanes


def fits_along(format: str, columns: int) -> bool:
    return 2 * columns <= register_lanes(format)


def vector_settings(format: str, lanes: int, width: int = 0, stack: int = 1) -> dict[str, Any]:
    """Returns the settings above for data in `format`. A `width` turns ALONG on."""
    real = computed_as(format)
    return {
        "LANES": lanes,
        "REAL": VectorType(real, lanes),
        "WIDE": VectorType("float64" if "float" in real else "int64", lanes),
        "KEY": VectorType("int64" if real.endswith("64") else "int32", lanes),
        "LONG": VectorType("int64", lanes),
        "IS_DOUBLE": real == "float64",
        "ALONG": width > 0,
        "ROWS": rows_in(lanes // stack, width) if width else 1,
        "WIDTH": width or lanes,
        "STACK": stack,
        "BLOCK": VectorType(real, lanes // stack),
        "ROW": VectorType(real, width or lanes),
    }
