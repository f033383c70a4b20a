"""Chooses the steps and tiles of a kernel from shapes alone, so that every run gives the same bits.

A tile has the axes `(lines, rows, heads, channels)`. Data that is not on edges has one head, whose channels are all
that follows the axis. No choice depends on a size that usually changes from batch to batch, since each new choice is a
compilation: the number of lines, of groups or of edges, or the length of a leading axis that is read once.
"""

import enum
import functools
from typing import NamedTuple

from .._program import FOLDS, Graph, Level, Node, Role, ancestors, graph_of, split
from .._shapes import ceil_div, next_power_of_two

TILE = 2**11  # Elements for four warps.
LOOPED_TILE = 2**10  # Smaller, since a loop also keeps a tile for each of its folds.
HELD_WORDS = 2**15  # Half a multiprocessor's registers may hold data.
PIECE = 2**8  # The rows of a hub's piece. It also bounds a running float32 sum.
WIDEST = 64  # Columns in a tile, unless a head's channels are summed.
_MOST_FEATURES = 2**12


class Walk(enum.IntEnum):
    """What a tile's lines are."""

    LINES = enum.auto()  # Whole lines that are no longer than a piece.
    PIECES = enum.auto()  # The pieces of longer lines.
    MERGE = enum.auto()  # Longer lines again, whose rows are now the partial results of their pieces.
    ROWS = enum.auto()  # Runs of rows in their own order, whatever their groups. For a graph with no folds.


class Step(NamedTuple):
    """One launch. If it `holds` its lines, they fit in the tile and are read once. If not, each pass is a loop."""

    walk: Walk
    graph: Graph
    lines: int
    rows: int
    holds: bool


class Tiling(NamedTuple):
    steps: tuple[Step, ...]
    heads: int
    channels: int
    warps: int
    piece: int | None = None  # None if no line is cut.


class Geometry(NamedTuple):
    """Data of shape `(outer, length, heads, channels)`, in `size` lines along its second axis."""

    outer: int
    length: int
    heads: int
    channels: int
    size: int
    is_grouped: bool
    is_leading: bool  # The axis is the data's first.

    @property
    def inner(self) -> int:
        return self.heads * self.channels


class _Needs(NamedTuple):
    reads_once: bool
    sums_channels: bool
    words: int  # The registers that an element occupies from one pass to the next.
    operands: int  # Those with a value for each element.


def _words(node: Node) -> int:
    return {"bool": 0, "int32": 1, "float32": 1}.get(node.dtype, 2)


@functools.cache
def _needs(graph: Graph) -> _Needs:
    passes = [[fold.arguments[0] for fold in folds] for folds in graph.passes()]
    passes.append([each.value for each in graph.element_outputs])
    loaded = [each for each in graph.nodes if each.op == "input" and each.level is Level.ELEMENT]
    words = max([1, *map(_words, loaded)])
    computed: set[Node] = set()
    for at, roots in enumerate(passes):
        computed.update(each for each in ancestors(roots) if each.level is Level.ELEMENT and each.op != "position")
        later = [root for each in passes[at + 1 :] for root in each]
        kept = computed.intersection(ancestors(later, lambda each: each in computed or each.op in FOLDS))
        words = max(words, sum(map(_words, kept)))
    return _Needs(
        reads_once=graph.depth <= 1 and all(each.value.depth == 0 for each in graph.element_outputs),
        sums_channels=any(each.op == "channel_sum" for each in graph.nodes),
        words=next_power_of_two(words),
        operands=len(loaded),
    )


def has_varying_length(graph: Graph, geometry: Geometry) -> bool:
    """Whether the axis is likely to be a batch, whose length a kernel should know nothing about."""
    if geometry.is_grouped and graph.folds:
        return True
    return geometry.is_leading and geometry.inner <= _MOST_FEATURES and _needs(graph).reads_once


def choose(graph: Graph, geometry: Geometry) -> Tiling:
    channels = next_power_of_two(geometry.channels)
    if not _needs(graph).sums_channels:
        channels = min(channels, WIDEST)
    heads = min(next_power_of_two(geometry.heads), max(WIDEST // channels, 1))
    length = min(next_power_of_two(geometry.length), 2 * HELD_WORDS)
    rows = 2 * HELD_WORDS if has_varying_length(graph, geometry) else length
    return tiling_of(graph, geometry.is_grouped, rows, heads, channels)


@functools.cache
def tiling_of(graph: Graph, is_grouped: bool, rows: int, heads: int, channels: int) -> Tiling:
    """`rows` is a power of two that covers the axis, or more than any tile holds."""
    needs, width = _needs(graph), heads * channels

    def step(walk: Walk, part: Graph, *, tile: int, rows: int, holds: bool = False) -> Step:
        rows = min(rows, max(tile // width, 1))
        return Step(walk, part, lines=max(tile // (rows * width), 1), rows=rows, holds=holds)

    def tiling(steps: list[Step], *, warps: int, piece: int | None = None) -> Tiling:
        words = max(each.rows for each in steps) * width * needs.words
        warps = max(min(words // 512, 32 if words > 2**14 else 16), warps)
        return Tiling(tuple(steps), heads, channels, warps=warps, piece=piece)

    if not graph.folds:
        steps = []
        if graph.line_outputs:
            steps.append(step(Walk.LINES, graph_of(tuple(graph.line_outputs), None), tile=LOOPED_TILE, rows=1))
        if graph.element_outputs:
            elements = graph_of(tuple(graph.element_outputs), graph.needed)
            tile = LOOPED_TILE if is_grouped else TILE  # With groups, each element loads its line's values too.
            steps.append(step(Walk.ROWS, elements, tile=tile // needs.words, rows=rows, holds=True))
        return tiling(steps, warps=4)

    # Across columns, each row's address takes registers too. With no elements to write, pieces are also read once.
    room = HELD_WORDS if width == 1 and graph.element_outputs else HELD_WORDS // 2
    if needs.reads_once and needs.operands > 1:  # A loop reads no more, and spares the registers of all of them.
        room = TILE
    if not is_grouped and rows * width * needs.words <= room:
        tile = max(TILE // needs.words, rows * width)
        return tiling([step(Walk.LINES, graph, tile=tile, rows=rows, holds=True)], warps=4)

    if is_grouped:
        tile, piece = LOOPED_TILE // needs.words, PIECE
        # All lines of a tile take as many turns as its longest, and most groups are short.
        steps = [step(Walk.LINES, graph, tile=tile, rows=min(max(64 // width, 4), 16))]
    else:
        tile = 2 * TILE // needs.words
        piece = max(tile // width * (8 if needs.reads_once else 1), PIECE)
        steps = [step(Walk.LINES, graph, tile=min(tile, TILE), rows=piece)]
    holds = not is_grouped and piece * width <= tile
    if not holds:
        tile = min(tile, TILE)
    stages, final = split(graph, carries=True)
    for stage in stages:
        assert stage.partial is not None
        steps.append(step(Walk.PIECES, stage.partial, tile=tile, rows=piece, holds=holds))
        steps.append(step(Walk.MERGE, stage.merge, tile=LOOPED_TILE // 2, rows=PIECE))
    if final is not None:
        steps.append(step(Walk.PIECES, final, tile=tile, rows=piece, holds=holds))
    return tiling(steps, warps=4 if is_grouped else 8, piece=piece)


def slots_of(tiling: Tiling, geometry: Geometry) -> int:
    """Returns the rows of a table of partial results, which is 0 if no line can be long enough to be cut."""
    if tiling.piece is None or geometry.length <= tiling.piece:
        return 0
    return ceil_div(geometry.length, tiling.piece) * (2 if geometry.is_grouped else 1)


def launches_of(tiling: Tiling, geometry: Geometry) -> list[tuple[int, int]]:
    """Returns the number of each step that has work to do, with its number of Triton programs."""
    slots, is_grouped = slots_of(tiling, geometry), geometry.is_grouped
    channel_blocks = ceil_div(geometry.channels, tiling.channels)
    launches = []
    for number, step in enumerate(tiling.steps):
        if step.walk is Walk.LINES:
            parts = geometry.size if is_grouped or not slots else 0
        elif step.walk is Walk.PIECES:
            parts = slots
        elif step.walk is Walk.MERGE:
            parts = slots // 2 if is_grouped else min(slots, 1)
        else:
            parts = ceil_div(geometry.length, step.rows)
        # A sum over no channels must still be written.
        blocks = channel_blocks or any(each.operand.role is Role.PER_HEAD for each in step.graph.outputs)
        if programs := ceil_div(geometry.outer * parts, step.lines) * ceil_div(geometry.heads, tiling.heads) * blocks:
            launches.append((number, programs))
    return launches
