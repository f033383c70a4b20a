"""Shares a kernel's tasks among threads.

From the first offer until the last worker has left, a launch is one call of machine code. Python raises no interrupt
inside it, so no worker can be left with memory that the caller frees.
"""

import functools
import struct
from collections.abc import Callable

from ..jit import compiler
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from . import pool
from .openmp import Team
from .pool import ACQUIRE, FINISHED, FREE, JOB, OFFERED, PATIENCE, RELEASE, WORK, YIELD
from .threads import pool_patience

# The words of a crew. The addresses of its workers follow them.
_THREADS, _TEAM, _TEAM_RANK, _WORK, _PATIENCE, _WORKER_COUNT, _WORKERS = range(7)
# The words of a job. A count of claimed tasks for each thread follows them.
_CREW, _ENTRY, _FRAME, _TASKS, _JOINED = range(5)
_SPACING = 16  # The counts lie two cache lines apart.

ALONE = struct.pack("q", 1)


def crew_of(threads: int, team: Team | None) -> bytes:
    """Returns who runs a launch: OpenMP's team, or the caller with up to `threads - 1` workers of the pool."""
    if threads == 1:
        return ALONE
    work = _load(_work)
    if team:
        return struct.pack("6q", threads, *team, work, 0, 0)
    workers = pool.workers(threads - 1, serve=_load(_serve), work=work)
    return struct.pack(f"{6 + len(workers)}q", threads, 0, 0, work, pool_patience(threads), len(workers), *workers)


@functools.cache
def _load(write: Callable[[Builder], None]) -> int:
    return compiler.load(f"{__name__}.{write.__name__}", write)


def share_tasks(code: Builder, *, crew: Pointer, entry: Value, frame: Pointer, tasks: Value) -> None:
    """Calls the C function `entry(frame, first, last, rank)` on the crew's threads, for ranges of all the tasks."""
    threads = crew[_THREADS]
    for is_alone in code.branches(threads == 1):
        if is_alone:
            code.call(entry, [frame.address, tasks.like(0), tasks, tasks.like(0)], None)
            continue
        words = _SPACING * (threads + 2)
        job = Pointer(code.emit(f"alloca i64, {words}", "pointer"), "int64")
        for at in code.range(0, threads):
            job[_SPACING * (at + 1)] = 0
        job[_CREW], job[_ENTRY], job[_FRAME], job[_TASKS], job[_JOINED] = crew.number, entry, frame.number, tasks, 0
        for has_team in code.branches(crew[_TEAM] != 0):
            if has_team:
                code.call(crew[_TEAM], [crew[_WORK], job.address, threads.to("int32"), code.convert(0, "int32")], None)
            else:
                code.call(crew[_WORK], [job.address], None)


def _work(code: Builder) -> None:
    """Works through this thread's share of the tasks, then helps with the others'. The first thread leads."""
    job = Pointer(code.arguments[0], "int64")
    crew = Pointer.at(job[_CREW])
    tasks, threads = job[_TASKS], crew[_THREADS]
    grain = tasks // (16 * threads) + 1
    place = code.variable((job + _JOINED).fetch_add(1))
    with code.when(crew[_TEAM] != 0):  # Each then gets the part of the data that torch left in its cache.
        place.value = code.call(crew[_TEAM_RANK], [], "int32")
    rank = place.value
    worker_count = (rank == 0).select(crew[_WORKER_COUNT], 0)
    for turn in code.range(0, threads):
        share = (rank + turn) % threads
        start, stop = tasks * share // threads, tasks * (share + 1) // threads
        claimed = job + _SPACING * (share + 1)
        first = code.variable(start + claimed.fetch_add(grain))
        for _ in code.repeat_while(lambda: first.value < stop):  # noqa: B023
            for position in code.range(0, worker_count):  # Each time, since another caller may have let a worker go.
                _offer(Pointer.at(crew[_WORKERS + position]), job, crew[_PATIENCE])
            code.call(job[_ENTRY], [job[_FRAME], first.value, (first.value + grain).minimum(stop), rank], None)
            first.value = start + claimed.fetch_add(grain)
    for position in code.range(0, worker_count):
        _dismiss(Pointer.at(crew[_WORKERS + position]), job)


def _serve(code: Builder) -> None:
    worker = Pointer(code.arguments[0], "int64")
    for _ in code.repeat_while(lambda: worker[WORK] != 0):  # That is, for ever.
        _wait_for(worker, OFFERED)
        code.call(worker[WORK], [worker[JOB]], None)
        _release(worker, FINISHED)


def _offer(worker: Pointer, job: Pointer, patience: Value) -> None:
    with worker.code.when(worker[JOB] == 0), worker.code.when(_take(worker, FREE, waits=False)):
        worker[JOB], worker[PATIENCE] = job.number, patience
        _release(worker, OFFERED)


def _dismiss(worker: Pointer, job: Pointer) -> None:
    with worker.code.when(worker[JOB] == job.number):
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
