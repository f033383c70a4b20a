"""Our own worker threads. They run machine code alone, so they never need the GIL and never see an interrupt.

A worker is a record of 64-bit words with three of Python's C-level locks, which work alike on every platform:

- Whoever takes `FREE` may write `JOB` and `PATIENCE`, and offers that job by releasing `OFFERED`.
- The worker accepts by taking `OFFERED`. If the caller takes it back first, the worker never sees the job.
- The worker releases `FINISHED` once it has left the job.
"""

import ctypes
import os
import sys
from typing import Any

# The words of a worker. `PATIENCE` is how often to look at a lock before sleeping on it. The last four are C functions.
FREE, OFFERED, FINISHED, JOB, PATIENCE, WORK, ACQUIRE, RELEASE, YIELD = range(9)
_RECORD_BYTES = 128  # No two workers' words share a cache line.

_python = ctypes.pythonapi
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", _python))
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", _python))
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", _python)
)

_workers: list[int] = []
_unstarted: list[int] = []  # A record whose thread the system refused waits here for the next try.

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_workers.clear)


def workers(count: int, *, serve: int, work: int) -> list[int]:
    """Returns the addresses of `count` workers, or of fewer if the system has no more threads to give.

    A new worker runs the C function `serve(worker)`, which is to call `work(job)` for each job that it accepts.
    """
    while len(_workers) < count:
        try:
            worker = _unstarted.pop()
        except IndexError:
            worker = _new_record(work)
        if _start_thread(serve, worker) == -1:
            _unstarted.append(worker)
            break
        _workers.append(worker)
    return _workers[:count]


def _new_record(work: int) -> int:
    """Returns a worker's record. It is never freed, since its thread outlives even the interpreter."""
    address, locks = _allocate(1, _RECORD_BYTES), [_new_lock() for _ in range(3)]
    if not (address and all(locks)):
        raise MemoryError("There is no memory for another worker thread.")
    record = (ctypes.c_int64 * (_RECORD_BYTES // 8)).from_address(address)
    record[FREE], record[OFFERED], record[FINISHED] = locks
    _acquire(record[OFFERED], 0)
    _acquire(record[FINISHED], 0)
    record[WORK] = work
    record[ACQUIRE] = _address(_acquire)
    record[RELEASE] = _address(_python["PyThread_release_lock"])
    if sys.platform == "win32":
        record[YIELD] = _address(ctypes.WinDLL("kernel32").SwitchToThread)
    else:
        record[YIELD] = _address(ctypes.CDLL(None).sched_yield)
    return address


def _address(function: Any) -> int:
    return ctypes.c_size_t.from_buffer(function).value
