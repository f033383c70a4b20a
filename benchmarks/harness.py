"""Checks that the contenders of a case agree, then times them in turns."""

import ctypes
import gc
import math
import statistics
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

OURS = "softreduce"
_TURN_SECONDS = 0.004  # Short calls repeat for this long, so that a turn outlasts the clock's noise.
_SETTLE_SECONDS = 0.012  # Lets the last contender's spinning workers fall asleep. OpenMP's spin for up to 10 ms.
_QUEUED_CALLS = 10

Call = Callable[[], Any]


@dataclass
class Contest:
    """Calls that do the same work and return an array, a tensor, or a tuple of them.

    Attributes:
        ours: softreduce's call.
        peers: The other libraries' calls, by name.
        yardsticks: Calls that are timed but are no peers, such as a plain copy of the same bytes.
        tolerance: The largest error allowed between results, relative to the largest magnitude in them.
        notes: Further columns of the row.
        weighed: The contenders whose memory is also measured.
        is_strict: Whether a peer that disagrees is left out. If not, it is named, and timed all the same.
        on_gpu: Whether the calls return before their work is done, and take their memory on the device.
    """

    ours: Call
    peers: dict[str, Call]
    yardsticks: dict[str, Call] = field(default_factory=dict)
    tolerance: float = 1e-3
    notes: dict[str, str] = field(default_factory=dict)
    weighed: tuple[str, ...] = ()
    is_strict: bool = True
    on_gpu: bool = False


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
    expected = contest.ours()
    peers, notes = {}, dict(contest.notes)
    wanted = {name: call for name, call in contest.peers.items() if name not in without}
    for name, call in wanted.items():
        agrees = agree(expected, call(), contest.tolerance)
        if agrees or not contest.is_strict:
            peers[name] = call
        if not agrees:
            notes["note"] = f"{notes.get('note', '')} {name} disagrees.".strip()
    if wanted and not peers:
        raise AssertionError(f"{case.name}: no peer agrees with softreduce")
    del expected
    calls = {OURS: contest.ours} | peers | contest.yardsticks
    turn, weigh = (_turn_on_gpu, _memory_growth_on_gpu) if contest.on_gpu else (_turn, memory_growth)
    notes |= {f"{name} MiB": weigh(calls[name]) for name in contest.weighed if name in calls}
    times = _take_turns(calls, seconds, turn)
    columns = [{name: times[name] for name in names} for names in (peers, contest.yardsticks)]
    return Row(case.section, case.name, times[OURS], columns[0], columns[1], notes)


def _turn(call: Call) -> float:
    """Returns the median time of one call. The first wakes workers and fills caches, and counts only if it is long."""
    time.sleep(_SETTLE_SECONDS)
    times: list[float] = []
    while sum(times) < _TURN_SECONDS or (len(times) < 3 and times[0] < 10 * _TURN_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def _turn_on_gpu(call: Call) -> float:
    """Returns the mean time of calls that are queued back to back, which is the host's or the device's, if longer."""
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_QUEUED_CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / _QUEUED_CALLS


def _take_turns(calls: dict[str, Call], seconds: float, turn: Callable[[Call], float] = _turn) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    gc.collect(1)
    start = time.perf_counter()
    while len(samples[OURS]) < 3 or time.perf_counter() - start < seconds:
        for name, call in calls.items():
            samples[name].append(turn(call))
    return {name: statistics.median(each) for name, each in samples.items()}


def agree(expected: Any, found: Any, tolerance: float) -> bool:
    """Compares a sample of two results, relative to the largest magnitude in the expected one."""
    if isinstance(expected, tuple):
        return all(agree(a, b, tolerance) for a, b in zip(expected, found, strict=True))
    if np.shape(expected) != np.shape(found):
        return False
    a, b = _sample(expected), _sample(found)
    return np.allclose(a, b, rtol=0, atol=tolerance * np.abs(a[np.isfinite(a)]).max(initial=0))


def _sample(result: Any) -> np.ndarray:
    flat = result.detach().flatten() if hasattr(result, "detach") else np.asarray(result).ravel()
    flat = flat[:: max(1, len(flat) // 2**18) | 1]
    return flat.double().cpu().numpy() if hasattr(flat, "detach") else flat.astype(np.float64)


def memory_growth(call: Call) -> str:
    """Returns how far a call raises the resident memory, in MiB. Needs Linux and glibc."""

    def status(field: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmRSS:")
    call()
    return f"{(status('VmHWM:') - before) / 1024:.0f}"


def _memory_growth_on_gpu(call: Call) -> str:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return f"{(torch.cuda.max_memory_allocated() - before) / 2**20:.0f}"


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)
