"""A line as a sequence of vectors, in each direction of a `Tile`."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._shapes import next_power_of_two
from ..jit.builder import Builder, Number, Value
from ..jit.pointers import Pointer, first_lanes
from ..partitions import ORDER_PADDING
from ..simd import rows as shuffles
from ..simd.widths import MOST_REGISTERS, rows_in
from .layout import Tile

CACHED_LINE = 2**16  # The elements of a line that can be asked for while the one before it runs.


class Strip(NamedTuple):
    """One operand of the lines at hand."""

    data: Pointer  # Row 0 of the axis, in the first line.
    line_stride: Value
    row_stride: Value
    is_staged: bool = False  # It lies in scratch memory, one whole vector for each step.


class Step(NamedTuple):
    row: Value  # The vector's first, counted from the line's start.
    rows: Value | None  # How many are left, or None if they fill the vector.


class Lines(NamedTuple):
    """The lines that one vector serves."""

    start: Value  # The first row, along the axis.
    length: Value
    column: Value  # The first, in a row that is wider than a vector.
    columns: Value  # How many lines, or columns of one line, exist.
    order: Pointer | None


class Walk:
    """The across direction, and the base of the others.

    A *line vector* has one lane for each line and column at hand, of which `columns` exist.
    """

    rows = 1  # Of each line, in one vector.

    def __init__(self, code: Builder, tile: Tile, lines: Lines) -> None:
        self.code, self.tile, self.lanes = code, tile, tile.lanes
        self.start, self.length, self.column, self.order = lines.start, lines.length, lines.column, lines.order
        self.columns: Number = lines.columns
        self.line_lanes = tile.lanes

    def steps(self, first: Number, last: Value) -> Iterator[Step]:
        """Yields the vectors of these rows. Unless `last` is the line's end, it is a whole number of them further."""
        for row in self.code.range(first, last):
            yield Step(row, None)

    def is_inside(self, step: Step) -> Value | None:
        """Returns which lanes hold elements of the line, or None if all that matter do."""
        return None

    def _row(self, offset: Value) -> Value:
        return self.start + offset if self.order is None else self.order[self.start + offset]

    def read(self, strip: Strip, step: Step) -> Value:
        if strip.is_staged:
            return (strip.data + step.row // self.rows * self.lanes).load(self.lanes)
        return self._read_memory(strip, step)

    def _read_memory(self, strip: Strip, step: Step) -> Value:
        return (strip.data + self._row(step.row) * strip.row_stride).load(self.lanes, self.columns)

    def write(self, strip: Strip, step: Step, value: Value) -> None:
        if strip.is_staged:
            (strip.data + step.row // self.rows * self.lanes).store(value)
        else:
            self._write_memory(strip, step, value)

    def _write_memory(self, strip: Strip, step: Step, value: Value) -> None:
        (strip.data + self._row(step.row) * strip.row_stride).store(value, self.columns)

    def position(self, step: Step, dtype: str) -> Value:
        return self._row(step.row).to(dtype)

    def per_position(self, table: Pointer, step: Step) -> Value:
        if self.order is not None:
            (table + self._row(step.row + ORDER_PADDING)).prefetch()
        return table.decode(self.code.convert((table + self._row(step.row)).read(0), table.stored, self.lanes))

    def fold(self, merge: shuffles.Merge, vector: Value) -> Value:
        """Merges the lanes that belong to the same line, into a line vector."""
        return vector

    def spread(self, line_vector: Value) -> Value:
        return line_vector

    def look_ahead(self, strip: Strip, step: Step) -> None:
        """Asks for rows that the hardware would not foresee. A line's first pass calls it, or if staged its last."""
        if strip.is_staged:
            return
        if self.order is not None:
            ahead: Number = self._row(step.row + ORDER_PADDING) * strip.row_stride
        elif self.tile.is_short:
            ahead = self._row(step.row) * strip.row_stride + 2 * self.lanes
        else:
            # The columns are visited in strips, which between them ask for the next rows in memory's order.
            following = (
                (self.start + self.length) * strip.row_stride + self.column * (self.length - 1) + step.row * self.lanes
            )
            fits_cache = self.length * strip.row_stride <= CACHED_LINE
            ahead = fits_cache.select(following, self._row(step.row + ORDER_PADDING) * strip.row_stride)
        (strip.data + ahead).prefetch(self.lanes)

    def fetch_next(self, strip: Strip, step: Step) -> None:
        """Asks for the line that follows in memory, so that it arrives while this one is being computed."""

    def staged(self, memory: Pointer) -> Strip:
        return Strip(memory, line_stride=self.length, row_stride=self.length, is_staged=True)

    def stage(self, scratch: Strip, strip: Strip) -> None:
        """Columns are copied because their strides are often powers of two, and would evict one another."""
        for step in self.steps(0, self.length):
            self.write(scratch, step, self.read(strip, step))

    def unstage(self, scratch: Strip, strip: Strip) -> None:
        for step in self.steps(0, self.length):
            self.write(strip, step, self.read(scratch, step))


class Transposed(Walk):
    """Each lane serves a short row of its own. All operands are staged."""

    def _fours(self) -> Iterator[Number]:
        """Lets a row's last four columns overlap the ones before, which is cheaper than a mask."""
        if self.tile.narrow:
            yield 0
        else:
            for first in self.code.range(0, self.length, 4):
                yield first.minimum(self.length - 4)

    def _single_elements(self, strip: Strip, scratch: Strip, lines: Number) -> Iterator[tuple[Pointer, Pointer]]:
        """Yields the two places of each element. Lanes beyond the last line repeat it."""
        for lane in self.code.range(0, lines):
            for row in self.code.range(0, self.length):
                in_strip = strip.data + (lane.minimum(self.columns - 1) * strip.line_stride + row)
                yield in_strip, scratch.data + (row * self.lanes + lane)

    def stage(self, scratch: Strip, strip: Strip) -> None:
        for is_full in self.code.branches(self.length.like(self.columns) == self.lanes):
            if not is_full:
                for in_strip, in_scratch in self._single_elements(strip, scratch, self.lanes):
                    in_scratch.store(in_strip.load(0))
                continue
            for first in self._fours():
                places = [strip.data + (k * strip.line_stride + first) for k in range(self.lanes)]
                fours = [place.read(4, self.tile.narrow or None) for place in places]
                blocks = [strip.data.decode(shuffles.join(fours[k::4])).to(scratch.data.stored) for k in range(4)]
                for k, column in enumerate(shuffles.transpose_fours(blocks)[: self.tile.narrow or 4]):
                    (scratch.data + (first + k) * self.lanes).store(column)

    def unstage(self, scratch: Strip, strip: Strip) -> None:
        for is_full in self.code.branches(self.length.like(self.columns) == self.lanes):
            if not is_full:
                for in_strip, in_scratch in self._single_elements(strip, scratch, self.columns):
                    in_strip.store(in_scratch.load(0))
                continue
            for first in self._fours():
                places = [scratch.data + (first + k % (self.tile.narrow or 4)) * self.lanes for k in range(4)]
                columns = shuffles.transpose_fours([place.load(self.lanes) for place in places])
                blocks = [strip.data.encode(each) for each in columns]
                for k in range(self.lanes):
                    four = blocks[k % 4].shuffle(range(k - k % 4, k - k % 4 + 4))
                    (strip.data + (k * strip.line_stride + first)).write(four, self.tile.narrow or None)


class Along(Walk):
    def __init__(self, code: Builder, tile: Tile, lines: Lines) -> None:
        super().__init__(code, tile, lines)
        self.width = self.columns = self.tile.width
        self.rows, self.line_lanes = rows_in(self.lanes, self.width), next_power_of_two(self.width)
        self._lane_rows = [k // self.width for k in range(self.lanes)]

    def steps(self, first: Number, last: Value) -> Iterator[Step]:
        if self.tile.is_grouped:  # A separate last step would be mispredicted for each group.
            for row in self.code.range(first, last, self.rows):
                yield Step(row, last - row)
            return
        whole = last & -self.rows
        for row in self.code.range(first, whole, self.rows):
            yield Step(row, None)
        with self.code.when(whole < last):
            yield Step(whole, last - whole)

    def is_inside(self, step: Step) -> Value | None:
        return None if step.rows is None else first_lanes(self.code, self._count(step), self.lanes)

    def _count(self, step: Step) -> Number:
        return self.rows * self.width if step.rows is None else step.rows.minimum(self.rows) * self.width

    def _ordered_rows(self, step: Step) -> list[Value]:
        return [self._row(step.row + k) for k in shuffles.clamped(step.rows, self.rows)]

    def _read_memory(self, strip: Strip, step: Step) -> Value:
        if self.order is not None:
            return shuffles.load_rows(strip.data, self._ordered_rows(step), self.width, self.lanes)
        return (strip.data + self._row(step.row) * self.width).load(self.lanes, self._count(step), is_often_short=True)

    def _write_memory(self, strip: Strip, step: Step, value: Value) -> None:
        if self.order is not None:
            shuffles.store_rows(strip.data, self._ordered_rows(step), self.width, value)
        else:
            (strip.data + self._row(step.row) * self.width).store(value, self._count(step), is_often_short=True)

    def _spread_rows(self, values: Value) -> Value:
        return values.shuffle(row % self.rows for row in self._lane_rows)

    def position(self, step: Step, dtype: str) -> Value:
        if self.order is not None:
            return self._spread_rows((self.order + self.start + step.row).load(self.rows).to(dtype))
        return self.code.vector(self._lane_rows, dtype) + self._row(step.row)

    def per_position(self, table: Pointer, step: Step) -> Value:
        if self.order is not None:
            return self._spread_rows(shuffles.load_rows(table, self._ordered_rows(step), 1, self.rows))
        return self._spread_rows((table + self._row(step.row)).load(self.rows, step.rows, is_often_short=True))

    def read_at(self, strip: Strip, rows: Value) -> Value:
        """Returns one element of each line, as a line vector. It needs plain rows, and rows that exist."""
        return (strip.data + rows.lane(0)).load(1)

    def fold(self, merge: shuffles.Merge, vector: Value) -> Value:
        return shuffles.fold_rows(merge, vector, self.width)

    def spread(self, line_vector: Value) -> Value:
        return shuffles.repeat_row(line_vector, self.width, self.lanes)

    def look_ahead(self, strip: Strip, step: Step) -> None:
        for k in range(self.rows if self.order is not None else 0):
            (strip.data + self._row(step.row + (k + ORDER_PADDING)) * self.width).prefetch(self.width)

    def fetch_next(self, strip: Strip, step: Step) -> None:
        if self.order is None:
            (strip.data + self._row(self.length + step.row) * self.width).prefetch(self.lanes)


class Stacked(Along):
    """Several rows at once, which hides the latency of each row's folds."""

    def __init__(self, code: Builder, tile: Tile, lines: Lines) -> None:
        super().__init__(code, tile, lines)
        self.columns, self.line_lanes, self.rows = lines.columns, MOST_REGISTERS, self.lanes // MOST_REGISTERS
        self._lane_rows = [k % self.rows for k in range(self.lanes)]
        self._lines = shuffles.clamped(lines.columns, MOST_REGISTERS)

    def is_inside(self, step: Step) -> Value | None:
        return None if step.rows is None else self._spread_rows(first_lanes(self.code, step.rows, self.rows))

    def _read_memory(self, strip: Strip, step: Step) -> Value:
        places = [strip.data + (k * strip.line_stride + step.row) for k in self._lines]
        return shuffles.join([place.load(self.rows, step.rows, is_often_short=True) for place in places])

    def _write_memory(self, strip: Strip, step: Step, value: Value) -> None:
        for k in reversed(range(MOST_REGISTERS)):  # Backwards, so that the last line overwrites its repetitions.
            place = strip.data + (self._lines[k] * strip.line_stride + step.row)
            place.store(value.shuffle(range(k * self.rows, (k + 1) * self.rows)), step.rows, is_often_short=True)

    def read_at(self, strip: Strip, rows: Value) -> Value:
        places = [strip.data + (line * strip.line_stride + rows.lane(k)) for k, line in enumerate(self._lines)]
        return strip.data.decode(shuffles.join([place.read(1) for place in places]))

    def fold(self, merge: shuffles.Merge, vector: Value) -> Value:
        return shuffles.fold_within_rows(merge, vector, self.rows)

    def spread(self, line_vector: Value) -> Value:
        return shuffles.stretch(line_vector, self.rows, self.lanes)

    def fetch_next(self, strip: Strip, step: Step) -> None:
        (strip.data + MOST_REGISTERS * (strip.line_stride + step.row)).prefetch(self.lanes)


WALKS = {"across": Walk, "transposed": Transposed, "along": Along, "stacked": Stacked}
