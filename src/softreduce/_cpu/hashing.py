"""Numbers the distinct elements of an array by their bytes, in the order in which they appear."""

import math

import numpy as np

from .._shapes import next_power_of_two
from .kernel import Kernel
from .pointers import Pointer

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MOST_PROBES = 200


@Kernel
def _number(
    _: int,
    words: Pointer,
    width: int,
    length: int,
    slots: Pointer,
    bits: int,
    trial: int,
    firsts: Pointer,
    numbers: Pointer,
) -> None:
    """Slots hold a number plus 1. `firsts` gets each number's first row, after their count: 0 if it gave up."""
    count, most = 0, 1 << (bits - 1)
    for row in range(length):
        if row == trial and row - count < 256:  # So few repeats mean that about half of all keys are distinct.
            return
        mixed = np.uint64(0)
        for at in range(row * width, (row + 1) * width):
            mixed = (mixed ^ np.uint64(words[at])) * _MIXER
            mixed ^= mixed >> np.uint64(32)
        home, number = np.int64(mixed * _MIXER >> np.uint64(64 - bits)), 0
        for probe in range(_MOST_PROBES + 1):
            if count == most or probe == _MOST_PROBES:
                return
            slot = (home + probe) & (2 * most - 1)
            number = slots[slot]
            if number == 0:
                number = count = count + 1
                slots[slot], firsts[count] = count, row
            differences = 0
            for at in range(width):
                differences |= words[firsts[number] * width + at] ^ words[row * width + at]
            if differences == 0:
                break
        numbers[row] = number - 1
    firsts[0] = count


def number_rows(keys: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Returns the first row of each number, and each row's number; or None if most keys are distinct."""
    word = min(keys.itemsize & -keys.itemsize, 8) or 1
    most = next_power_of_two(len(keys) // 3)
    slots, firsts = np.zeros(2 * most, np.int32 if most < 2**30 else np.int64), np.zeros(most + 1, np.int64)
    numbers, words = np.empty(len(keys), np.int64), keys.view(np.uint8).view(f"i{word}")
    _number(
        1,
        0,
        keys,
        words,
        keys.itemsize // word,
        len(keys),
        slots,
        most.bit_length(),
        16 * math.isqrt(len(keys)),
        firsts,
        numbers,
    )
    return firsts[1 : firsts[0] + 1] if firsts[0] else None, numbers
