"""Checks that the contenders of a case agree, then times them in turns."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "softreduce"
_TURN_SECONDS = 0.004  # Short calls repeat for this long, so that a turn outlasts the clock's noise.
_SETTLE_SECONDS = 0.003  # Lets the last contender's spinning workers fall asleep.

Call = Callable[[], Any]


@dataclass
class Contest:
    """Calls that do the same work and return an array, a tensor, or a tuple of them.

    Attributes:
        ours: softreduce's call.
        peers: The other libraries' calls, by name.
        yardsticks: Calls that are timed but are no peers, such as a plain copy of the same bytes.
        tolerance: The largest error allowed between results, relative to the largest magnitude in them.
        notes: Further columns of the row, such as memory.
    """

    ours: Call
    peers: dict[str, Call]
    yardsticks: dict[str, Call] = field(default_factory=dict)
    tolerance: float = 1e-3
    notes: dict[str, str] = field(default_factory=dict)


@dataclass
class Case:
    """A row of a suite. Its inputs are built only when it runs."""

    section: str
    name: str
    build: Callable[[], Contest]


@dataclass
class Row:
    section: str
    name: str
    ours: float
    peers: dict[str, float]
    yardsticks: dict[str, float]
    notes: dict[str, str]

    @property
    def speedup(self) -> float:
        """Over the fastest peer."""
        return min(self.peers.values(), default=math.nan) / self.ours


def measure(case: Case, seconds: float, without: Container[str] = ()) -> Row:
    """Returns each contender's median seconds, from at least three turns and about `seconds` in all."""
    contest = case.build()
    expected = _arrays(contest.ours())
    peers, notes = {}, dict(contest.notes)
    wanted = {name: call for name, call in contest.peers.items() if name not in without}
    for name, call in wanted.items():
        if _agree(expected, _arrays(call()), contest.tolerance):
            peers[name] = call
        else:
            notes["left out"] = f"{notes.get('left out', '')} {name} disagrees.".strip()
    if wanted and not peers:
        raise AssertionError(f"{case.name}: no peer agrees with softreduce")
    del expected
    times = _take_turns({OURS: contest.ours} | peers | contest.yardsticks, seconds)
    columns = [{name: times[name] for name in names} for names in (peers, contest.yardsticks)]
    return Row(case.section, case.name, times[OURS], columns[0], columns[1], notes)


def _take_turns(calls: dict[str, Call], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    gc.collect(1)
    start = time.perf_counter()
    while len(samples[OURS]) < 3 or time.perf_counter() - start < seconds:
        for name, call in calls.items():
            samples[name].append(_turn(call))
    return {name: statistics.median(each) for name, each in samples.items()}


def _turn(call: Call) -> float:
    """Returns the median time of one call. The first wakes workers and fills caches, and counts only if it is long."""
    time.sleep(_SETTLE_SECONDS)
    times: list[float] = []
    while sum(times) < _TURN_SECONDS or (len(times) < 3 and times[0] < 10 * _TURN_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def _arrays(result: Any) -> list[np.ndarray]:
    if isinstance(result, tuple | list):
        return [array for each in result for array in _arrays(each)]
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        result = result.float() if result.itemsize == 2 else result
    array = np.asarray(result)
    return [array.astype(np.float32) if array.itemsize == 2 else array]


def _agree(expected: list[np.ndarray], found: list[np.ndarray], tolerance: float) -> bool:
    for a, b in zip(expected, found, strict=True):
        if a.shape != b.shape:
            return False
        step = max(1, a.size // 2**18) | 1  # A sample is enough, and large results would take seconds.
        a, b = a.flat[::step], b.flat[::step]
        if not np.allclose(a, b, rtol=0, atol=tolerance * np.abs(a[np.isfinite(a)]).max(initial=0)):
            return False
    return True


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)
