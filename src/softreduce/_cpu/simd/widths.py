"""How many lanes a vector gets."""

from ..jit.target import VECTOR_BYTES

MOST_REGISTERS = VECTOR_BYTES // 16  # For one vector. AVX2 has half as many registers as AVX-512.


def register_lanes(format: str) -> int:
    return VECTOR_BYTES // (8 if format.endswith("64") else 4)


def lanes_across(format: str, columns: int) -> int:
    """Returns the lanes for rows of `columns` elements: several registers, if that leaves few lanes idle."""
    lanes = register_lanes(format) * MOST_REGISTERS
    while lanes > register_lanes(format) and -columns % lanes > columns // 3:
        lanes //= 2
    return lanes


def fits_along(format: str, columns: int) -> bool:
    """Whether a register holds several rows."""
    return 2 * columns <= register_lanes(format)


def rows_in(lanes: int, width: int) -> int:
    """Returns how many rows of `width` elements a vector holds: a power of two, so that they fold in halves."""
    return 1 << ((lanes // width).bit_length() - 1)
