"""The thread settings, and how many threads a call gets."""

import functools
import math
import operator
import os
import sys

from . import openmp
from .quota import cpu_quota

WORK_PER_THREAD = 2**14  # Elements that pay for a thread that is awake, as OpenMP's are after each torch operation.
_WORK_PER_SLEEPING_THREAD = 2**17
_PATIENCE = 100  # About 50 microseconds, which bridges the Python between two kernels.

_chosen: int | None = None


def set_num_threads(n: int | None) -> None:
    """Sets how many threads softreduce uses on the CPU, for arrays and tensors. None restores the default."""
    global _chosen
    if n is not None and (isinstance(n, bool) or not hasattr(n, "__index__")):
        raise TypeError(f"n must be an integer number of threads, not {n!r}.")
    if n is not None and n < 1:
        raise ValueError(f"n is {n}, but the number of threads must be 1 or more.")
    _chosen = None if n is None else operator.index(n)


def get_num_threads() -> int:
    """Returns how many threads softreduce uses for arrays.

    That is the count given to `set_num_threads` or in `SOFTREDUCE_NUM_THREADS`, which tensors then use too. Without
    one, it is the number of CPUs that the process may use, capped by its CPU quota and by `OMP_NUM_THREADS`, and
    tensors use `torch.get_num_threads()`, capped by the quota.
    """
    if chosen := _chosen or _from_environment():
        return chosen
    cpus = _within_quota(_visible_cpus())
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(cap) or cpus) if cap.isdecimal() else cpus


@functools.cache
def _from_environment() -> int | None:
    text = os.environ.get("SOFTREDUCE_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"SOFTREDUCE_NUM_THREADS is {text!r}, but it must be a positive integer. Fix or unset it.")
    return int(text) if text else None


def threads_for(work: int, on_tensors: bool) -> tuple[int, openmp.Team | None]:
    """Returns how many threads should share `work` elements, and OpenMP's team if they are that."""
    if work < 2 * WORK_PER_THREAD:
        return 1, None
    # An array call must not start OpenMP's team: after a fork, torch's own operations would then hang.
    if on_tensors:
        allowed = _chosen or _from_environment() or _within_quota(sys.modules["torch"].get_num_threads())
        if team := openmp.team_of(allowed):
            return allowed, team
    else:
        allowed = get_num_threads()
    worthwhile = work // _WORK_PER_SLEEPING_THREAD
    if pool_patience(allowed):
        # Workers are awake only in a quick series of calls. The root keeps the loss small when they are not.
        worthwhile = max(worthwhile, math.isqrt(work // WORK_PER_THREAD))
    return max(1, min(allowed, worthwhile)), None


def pool_patience(threads: int) -> int:
    """Returns how often a waiting thread of the pool yields its CPU before it sleeps: never, where time is scarce."""
    cpus = _visible_cpus()
    return _PATIENCE if threads <= cpus == _within_quota(cpus) else 0


def _visible_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _within_quota(threads: int) -> int:
    return min(threads, cpu_quota() or threads)
