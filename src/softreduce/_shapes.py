"""Arithmetic on shapes and strides that both engines use."""

import math
from collections.abc import Sequence

from ._types import Partition


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def resized(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    lengths = list(shape)
    lengths[axis] = length
    return tuple(lengths)


def row_shape(shape: Sequence[int], axis: int, groups: Partition | None) -> tuple[int, ...]:
    """Returns the shape of a loss's rows, for logits of `shape`."""
    lengths = tuple(shape)
    return lengths[:axis] + lengths[axis + 1 :] if groups is None else resized(lengths, axis, groups.size)


def around(shape: Sequence[int], axis: int) -> tuple[int, int]:
    """Returns how many elements lie before the axis, and after it: `outer` and `inner`."""
    lengths = tuple(shape)  # Slicing a `torch.Size` is slow.
    return math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :])


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """Returns the length and each operand's stride of as few axes as describe the same elements, innermost first."""
    axes: list[tuple[int, ...]] = []
    for length, *steps in reversed(list(zip(shape, *strides, strict=False))):
        if axes and steps == [axes[-1][0] * each for each in axes[-1][1:]]:
            axes[-1] = (axes[-1][0] * length, *axes[-1][1:])
        elif length != 1:
            axes.append((length, *steps))
    return axes or [(1, *[0] * len(strides))]
