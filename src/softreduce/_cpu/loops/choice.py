"""Chooses among the loops, from shapes alone."""

from collections.abc import Callable

from ..jit.target import HAS_MASK_REGISTERS
from ..simd.evaluation import element_inputs
from ..simd.widths import MOST_REGISTERS, register_lanes
from .call import Call, Loop
from .edges import Edges
from .place import Place, only_places
from .scatter import SAMPLES, SMALL, Scatter, can_scatter
from .stream import Stream
from .sweep import Sweep
from .walks import CACHED_LINE

_CACHED_TABLE = 2**16  # Entries of a table that stays in the second-level cache.


def choose_loop(call: Call) -> Callable[[Call], Loop]:
    graph = call.graph
    if call.is_over_edges:
        return Edges
    if call.size is None:
        return Sweep
    if only_places(graph):
        return Place
    if not graph.folds:  # Only sorted groups of data gain from having their values loaded once.
        return Sweep if call.is_sorted and element_inputs(graph) and not _streams(call, call.size) else Stream
    if can_scatter(graph) and _scatters(call, call.size):
        return Scatter
    return Stream if _streams(call, call.size) else Sweep


def _streams(call: Call, size: int) -> bool:
    """Whether streaming beats a sweep, which pays for each group, and for a sort if the groups are unsorted."""
    length, inner, folds = call.length, call.inner, call.streamed_folds
    if call.is_sorted:
        spares_a_pass = folds < len(call.graph.folds)
        return (length * inner < 4 * size and inner <= 2) or (spares_a_pass and length < 8 * size and inner <= 4)
    if folds > 4 and size * inner > 8 * _CACHED_TABLE:
        return False  # Each row would miss the cache in the table of each fold, which costs more than a sort.
    if folds == 1:
        return inner <= 4 or (inner <= 8 and 3 * size <= length and size * inner <= 16 * _CACHED_TABLE)
    return inner <= 4 or (inner <= 8 and size * inner <= _CACHED_TABLE // 2)


def _scatters(call: Call, size: int) -> bool:
    """Whether scattering beats both."""
    if call.length == 0:
        return False
    if size > call.length:  # The others pay for each empty group.
        return True
    if call.inner > 8 and not call.is_sorted and call.outer * call.length * call.inner <= SMALL:
        return True
    if size < SAMPLES // 2:  # Too few to share out evenly.
        return False
    if call.is_sorted:
        # A sweep reads wide rows in strips. With AVX2 that is still faster, while it can ask for a whole group ahead.
        has_strips = call.inner > register_lanes(call.format) * MOST_REGISTERS
        return has_strips and (HAS_MASK_REGISTERS or call.length * call.inner > size * CACHED_LINE)
    return 4 < call.inner < 32 and not _streams(call, size)  # Wider rows pay for a sort.
