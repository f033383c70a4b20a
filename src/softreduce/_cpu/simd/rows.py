"""Vectors that hold several short rows: side by side, or transposed with one row in each lane."""

from collections.abc import Callable, Sequence

from ..._shapes import next_power_of_two
from ..jit.builder import Number, Value
from ..jit.pointers import Pointer
from .widths import rows_in

Merge = Callable[[Value, Value], Value]


def join(parts: Sequence[Value]) -> Value:
    """Concatenates a power of two of vectors."""
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def repeat_row(row: Value, width: int, lanes: int) -> Value:
    """Fills a vector with copies of the first `width` lanes."""
    return row.shuffle(k % width for k in range(lanes))


def stretch(values: Value, width: int, lanes: int) -> Value:
    """Gives each row of `width` lanes one of the values."""
    return values.shuffle(k // width % values.lanes for k in range(lanes))


def fold_rows(merge: Merge, vector: Value, width: int) -> Value:
    """Merges the rows that lie side by side into the first `width` lanes of a shorter vector."""
    span = rows_in(vector.lanes, width) * width
    while span > width:
        span //= 2
        halves = [vector.shuffle(side + k % span for k in range(next_power_of_two(span))) for side in (0, span)]
        vector = merge(*halves)
    return vector.shuffle(k % width for k in range(next_power_of_two(width)))


def fold_within_rows(merge: Merge, vector: Value, width: int) -> Value:
    """Merges the lanes of each row, whose width is a power of two, into one."""
    while width := width // 2:
        lows = [k for k in range(vector.lanes) if not k & width]
        vector = merge(*[vector.shuffle(k + side for k in lows) for side in (0, width)])
    return vector


def clamped(count: Value | None, rows: int) -> list[Number]:
    """Returns the numbers of `rows` rows. Those from `count` on repeat the last that exists, so all are safe."""
    return list(range(rows)) if count is None else [0, *[(count - 1).minimum(k) for k in range(1, rows)]]


def load_rows(table: Pointer, rows: Sequence[Value], width: int, lanes: int) -> Value:
    """Puts the given rows of a table side by side."""
    raw = join([(table + row * width).read(width) for row in rows])
    return table.decode(repeat_row(raw, raw.lanes, lanes))


def store_rows(table: Pointer, rows: Sequence[Value], width: int, vector: Value) -> None:
    raw = table.encode(vector)
    for k in reversed(range(len(rows))):  # Backwards, so that the last row overwrites its repetitions.
        (table + rows[k] * width).write(raw.shuffle(range(k * width, (k + 1) * width)))


def transpose_fours(vectors: Sequence[Value]) -> list[Value]:
    """Transposes each 4 x 4 block of four vectors, with shuffles that stay inside the blocks."""
    lanes = vectors[0].lanes

    def mix(a: Value, b: Value, pattern: Sequence[int]) -> Value:
        return a.shuffle([block + k % 4 + k // 4 * lanes for block in range(0, lanes, 4) for k in pattern], b)

    lows, highs = ([mix(vectors[k], vectors[k + 1], each) for k in (0, 2)] for each in ((0, 4, 1, 5), (2, 6, 3, 7)))
    return [mix(a, b, pattern) for a, b in (lows, highs) for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]
