"""Chooses among the loops, from shapes alone."""

from collections.abc import Callable

from ..simd.evaluation import element_inputs
from ..simd.widths import MOST_REGISTERS, register_lanes
from .call import Call, Loop
from .edges import Edges
from .place import Place, only_places
from .scatter import SAMPLES, SMALL, Scatter, can_scatter
from .stream import Stream
from .sweep import Sweep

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
    inner = call.inner
    if call.is_sorted:
        return call.length * inner < 4 * size and inner <= 2
    if len(call.graph.folds) > 4 and size * inner > 8 * _CACHED_TABLE:
        return False  # Each row would miss the cache in the table of each fold, which costs more than a sort.
    return inner <= 4 or (inner <= 8 and size * inner <= _CACHED_TABLE * (2 if len(call.graph.folds) == 1 else 1))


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
    if call.is_sorted:  # A sweep would read such rows in strips, which the hardware does not foresee.
        return call.inner > register_lanes(call.format) * MOST_REGISTERS
    return 4 < call.inner <= 32 and not _streams(call, size)  # Wider rows pay for a sort.
