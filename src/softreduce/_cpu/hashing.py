"""Numbers the distinct elements of an array by their bytes, in the order in which they appear."""

import math

import numpy as np

from .._shapes import next_power_of_two
from .jit.builder import Builder, Value
from .jit.pointers import Pointer
from .runtime.kernel import HandWritten

_MIXER = 0x9E3779B97F4A7C15
_MOST_PROBES = 200
_AHEAD = 12


@HandWritten
def _number(
    code: Builder,
    _: Value,
    words: Pointer,
    slots: Pointer,
    firsts: Pointer,
    numbers: Pointer,
    width: Value,
    length: Value,
    bits: Value,
    trial: Value,
) -> None:
    """Slots hold a number plus 1. `firsts` gets each number's first row, after their count: 0 if it gave up."""
    count, next_row, gave_up = code.variable(0), code.variable(0), code.variable(False, "bool")
    most = bits.like(1) << (bits - 1)

    def first_slot_of(row: Value) -> Value:
        mixed = code.variable(0)
        for at in code.range(row * width, (row + 1) * width):
            mixed.value = (mixed.value ^ words[at]) * _MIXER
            mixed.value ^= mixed.value.shift_in_zeros(32)
        return (mixed.value * _MIXER).shift_in_zeros(64 - bits)

    # Each row's slot waits where its number will be, so that it can be fetched early.
    for row in code.range(0, length):
        numbers[row] = first_slot_of(row)
    for __ in code.repeat_while(lambda: (next_row.value < length) & ~gave_up.value):
        row = next_row.value
        first_slot, soon, sooner = (numbers[(row + ahead).minimum(length - 1)] for ahead in (0, 2 * _AHEAD, _AHEAD))
        (slots + soon).prefetch()
        (words + firsts[slots[sooner]] * width).prefetch()
        probe, differences = code.variable(0), code.variable(1)
        # So few repeats at the trial mean that about half of all keys are distinct.
        gave_up.value = (count.value == most) | ((row == trial) & (row - count.value < 256))
        for __ in code.repeat_while(lambda: (differences.value != 0) & ~gave_up.value):  # noqa: B023
            slot = (first_slot + probe.value) & (2 * most - 1)
            with code.when(slots[slot] == 0):
                count.value += 1
                slots[slot], firsts[count.value] = count.value, row
            number, differences.value = slots[slot], 0
            for at in code.range(0, width):
                differences.value |= words[firsts[number] * width + at] ^ words[row * width + at]
            numbers[row] = number - 1
            probe.value += 1
            gave_up.value = probe.value == _MOST_PROBES
        next_row.value += 1
    firsts[0] = gave_up.value.select(0, count.value)


def number_rows(keys: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Returns the first row of each number, and each row's number; or None if most keys are distinct."""
    word = min(keys.itemsize & -keys.itemsize, 8) or 1
    most = next_power_of_two(len(keys) // 3)
    slots, firsts = np.zeros(2 * most, np.int32 if most < 2**30 else np.int64), np.zeros(most + 1, np.int64)
    numbers, words = np.empty(len(keys), np.int64), keys.view(np.uint8).view(f"i{word}")
    trial = 16 * math.isqrt(len(keys))
    _number.run(1, 0, keys, (words, slots, firsts, numbers), keys.itemsize // word, len(keys), most.bit_length(), trial)
    return firsts[1 : firsts[0] + 1] if firsts[0] else None, numbers
