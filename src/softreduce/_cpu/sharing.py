"""Shares a kernel's tasks among threads.

From the first offer until the last worker has left, a launch is one call of machine code. Python raises no interrupt
inside it, so no worker can be left with memory that the caller frees.
"""

import ctypes
import functools
from typing import Any

from . import openmp, pool
from .compiler import jitted, load_function
from .pointers import Pointer, PointerType, call_c, fetch_add, words_at
from .pool import ACQUIRE, FINISHED, FREE, JOB, OFFERED, PATIENCE, RELEASE, WORK, YIELD
from .threads import pool_patience

# The words of a job. The addresses of its workers follow them, and then a count of claimed tasks for each thread.
_SELF, _ENTRY, _FRAME, _TASKS, _THREADS, _JOINED, _PATIENCE, _WORKER_COUNT, _WORKERS = range(9)
_SPACING = 16  # The counts lie two cache lines apart.


def run_tasks(*, entry: int, frame: int, tasks: int, threads: int, on_tensors: bool) -> None:
    """Calls the C function `entry(frame, first, last)` on up to `threads` threads, for ranges that cover the tasks."""
    work = _load(_work)
    # An array call must not start OpenMP's team: after a fork, torch's own operations would then hang.
    team = openmp.team_of(threads) if on_tensors else None
    workers = [] if team else pool.workers(threads - 1, serve=_load(_serve).address, work=work.address)
    patience = 0 if team else pool_patience(threads)
    words = _WORKERS + threads + _SPACING * (threads + 1)
    job = (ctypes.c_int64 * words)(0, entry, frame, tasks, threads, 0, patience, len(workers), *workers)
    job[_SELF] = address = ctypes.addressof(job)
    if team:
        team(work.address, address, threads, 0)
    else:
        work(address)


@functools.cache
def _load(function: Any) -> Any:
    address = load_function(function, (PointerType("int64"),))
    loaded: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    loaded.address = address
    return loaded


@jitted
def _work(job: Pointer) -> int:
    """Works through this thread's share of the tasks, then helps with the others'. The first thread leads."""
    tasks, threads = job[_TASKS], job[_THREADS]
    grain = tasks // (16 * threads) + 1
    own = fetch_add(job + _JOINED, 1)
    worker_count = job[_WORKER_COUNT] if own == 0 else 0
    for turn in range(threads):
        share = (own + turn) % threads
        start, stop = tasks * share // threads, tasks * (share + 1) // threads
        claimed = job + _WORKERS + threads + _SPACING * (share + 1)
        while True:
            first = start + fetch_add(claimed, grain)
            if first >= stop:
                break
            for position in range(worker_count):  # Each time, since another caller may have let a worker go.
                _offer(words_at(job[_WORKERS + position]), job)
            call_c(job[_ENTRY], job[_FRAME], first, first + grain if first + grain < stop else stop)
    for position in range(worker_count):
        _dismiss(words_at(job[_WORKERS + position]), job)
    return 0


@jitted
def _serve(worker: Pointer) -> int:
    while worker[WORK]:  # That is, for ever.
        _wait_for(worker, OFFERED)
        call_c(worker[WORK], worker[JOB])
        call_c(worker[RELEASE], worker[FINISHED])
    return 0


@jitted
def _offer(worker: Pointer, job: Pointer) -> None:
    if worker[JOB] == 0 and _try_to_take(worker, FREE):
        worker[JOB], worker[PATIENCE] = job[_SELF], job[_PATIENCE]
        call_c(worker[RELEASE], worker[OFFERED])


@jitted
def _dismiss(worker: Pointer, job: Pointer) -> None:
    if worker[JOB] == job[_SELF]:
        if not _try_to_take(worker, OFFERED):
            _wait_for(worker, FINISHED)
        worker[JOB] = 0
        call_c(worker[RELEASE], worker[FREE])


@jitted
def _wait_for(worker: Pointer, lock: int) -> None:
    for _ in range(worker[PATIENCE]):
        if _try_to_take(worker, lock):
            return
        call_c(worker[YIELD])
    call_c(worker[ACQUIRE], worker[lock], 1)


@jitted
def _try_to_take(worker: Pointer, lock: int) -> int:
    return call_c(worker[ACQUIRE], worker[lock], 0) & 1
