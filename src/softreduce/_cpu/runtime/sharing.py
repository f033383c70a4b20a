"""Shares a kernel's tasks among threads.

From the first offer until the last worker has left, a launch is one call of machine code. Python raises no interrupt
inside it, so no worker can be left with memory that the caller frees.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from ..jit import compiler
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from . import openmp, pool
from .pool import ACQUIRE, FINISHED, FREE, JOB, OFFERED, PATIENCE, RELEASE, WORK, YIELD
from .threads import pool_patience

# The words of a job. The addresses of its workers follow them, and then a count of claimed tasks for each thread.
_SELF, _ENTRY, _FRAME, _TASKS, _THREADS, _JOINED, _PATIENCE, _WORKER_COUNT, _WORKERS = range(9)
_SPACING = 16  # The counts lie two cache lines apart.

_address_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(("PyBytes_AsString", ctypes.pythonapi))


def run_tasks(*, entry: int, frame: bytes, tasks: int, threads: int, on_tensors: bool) -> None:
    """Calls the C function `entry(frame, first, last)` on up to `threads` threads, for ranges that cover the tasks."""
    work = _load(_work)
    # An array call must not start OpenMP's team: after a fork, torch's own operations would then hang.
    team = openmp.team_of(threads) if on_tensors else None
    workers = [] if team else pool.workers(threads - 1, serve=_load(_serve).address, work=work.address)
    patience = 0 if team else pool_patience(threads)
    words = _WORKERS + threads + _SPACING * (threads + 1)
    job = (ctypes.c_int64 * words)(0, entry, _address_of(frame), tasks, threads, 0, patience, len(workers), *workers)
    job[_SELF] = address = ctypes.addressof(job)
    if team:
        team(work.address, address, threads, 0)
    else:
        work(address)


@functools.cache
def _load(write: Callable[[Builder], None]) -> Any:
    address = compiler.load(f"{__name__}.{write.__name__}", write)
    loaded: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    loaded.address = address
    return loaded


def _work(code: Builder) -> None:
    """Works through this thread's share of the tasks, then helps with the others'. The first thread leads."""
    job = Pointer(code.arguments[0], "int64")
    tasks, threads = job[_TASKS], job[_THREADS]
    grain = tasks // (16 * threads) + 1
    rank = (job + _JOINED).fetch_add(1)
    worker_count = (rank == 0).select(job[_WORKER_COUNT], 0)
    for turn in code.range(0, threads):
        share = (rank + turn) % threads
        start, stop = tasks * share // threads, tasks * (share + 1) // threads
        claimed = job + (_WORKERS + threads + _SPACING * (share + 1))
        first = code.variable(start + claimed.fetch_add(grain))
        for _ in code.repeat_while(lambda: first.value < stop):  # noqa: B023
            for position in code.range(0, worker_count):  # Each time, since another caller may have let a worker go.
                _offer(Pointer.at(job[_WORKERS + position]), job)
            code.call(job[_ENTRY], [job[_FRAME], first.value, (first.value + grain).minimum(stop)], None)
            first.value = start + claimed.fetch_add(grain)
    for position in code.range(0, worker_count):
        _dismiss(Pointer.at(job[_WORKERS + position]), job)


def _serve(code: Builder) -> None:
    worker = Pointer(code.arguments[0], "int64")
    for _ in code.repeat_while(lambda: worker[WORK] != 0):  # That is, for ever.
        _wait_for(worker, OFFERED)
        code.call(worker[WORK], [worker[JOB]], None)
        _release(worker, FINISHED)


def _offer(worker: Pointer, job: Pointer) -> None:
    with worker.code.when(worker[JOB] == 0), worker.code.when(_take(worker, FREE, waits=False)):
        worker[JOB], worker[PATIENCE] = job[_SELF], job[_PATIENCE]
        _release(worker, OFFERED)


def _dismiss(worker: Pointer, job: Pointer) -> None:
    with worker.code.when(worker[JOB] == job[_SELF]):
        with worker.code.when(~_take(worker, OFFERED, waits=False)):
            _wait_for(worker, FINISHED)
        worker[JOB] = 0
        _release(worker, FREE)


def _wait_for(worker: Pointer, lock: int) -> None:
    code = worker.code
    patience, is_taken = code.variable(worker[PATIENCE]), code.variable(False, "bool")
    for _ in code.repeat_while(lambda: (patience.value > 0) & ~is_taken.value):
        is_taken.value, patience.value = _take(worker, lock, waits=False), patience.value - 1
        with code.when(~is_taken.value):
            code.call(worker[YIELD], [], None)
    with code.when(~is_taken.value):
        _take(worker, lock, waits=True)


def _take(worker: Pointer, lock: int, *, waits: bool) -> Value:
    return worker.code.call(worker[ACQUIRE], [worker[lock], worker.code.convert(waits, "int32")], "int32") != 0


def _release(worker: Pointer, lock: int) -> None:
    worker.code.call(worker[RELEASE], [worker[lock]], None)
