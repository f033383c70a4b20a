"""The thread settings, and the workers that run kernels."""

import ctypes
import functools
import operator
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Elements that pay for waking one more thread. OpenMP's workers spin after their last job, and ours sleep.
WORK_PER_THREAD = 2**14
_WORK_PER_POOL_THREAD = 2**17
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC among Linux's process flags
_STALL_SECONDS, _CROWDED_SECONDS = 1e-3, 0.5
LATE = 5  # The entry of a frame that counts the threads that arrived after all work was done.

_crowded_until = 0.0
_chosen: int | None = None
_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_workers: list[threading.Thread] = []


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
    one, it is the number of CPUs that the process may use, capped by `OMP_NUM_THREADS`, and tensors use
    `torch.get_num_threads()`.
    """
    if chosen := _chosen or _from_environment():
        return chosen
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(cap) or cpus) if cap.isdecimal() else cpus


@functools.cache
def _from_environment() -> int | None:
    text = os.environ.get("SOFTREDUCE_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"SOFTREDUCE_NUM_THREADS is {text!r}, but it must be a positive integer. Fix or unset it.")
    return int(text) if text else None


def threads_for(work: int, on_tensors: bool) -> int:
    """Returns how many threads should share `work` elements."""
    if work < 2 * WORK_PER_THREAD:
        return 1
    if on_tensors:
        allowed = _chosen or _from_environment() or sys.modules["torch"].get_num_threads()
    else:
        allowed = get_num_threads()
    if not _borrows(on_tensors):
        return max(1, min(allowed, work // _WORK_PER_POOL_THREAD))
    # OpenMP ends the workers that a smaller team leaves out, and torch would have to start them again.
    return allowed


def _borrows(on_tensors: bool) -> bool:
    return _openmp() and (on_tensors or time.monotonic() > _crowded_until)


def run_on_threads(worker: Any, frame: Any, threads: int, on_tensors: bool) -> None:
    """Calls the C function `worker(frame)` on this thread, and offers it to `threads - 1` others."""
    global _crowded_until
    if _borrows(on_tensors):
        start = time.monotonic()
        _openmp()(worker, frame, threads, 0)
        # Unlike a pool, OpenMP waits even for a worker that NumPy's spinning BLAS threads keep off the CPU.
        if frame[LATE] and (now := time.monotonic()) > start + _STALL_SECONDS:
            _crowded_until = now + _CROWDED_SECONDS
        return
    while len(_workers) < threads - 1:
        thread = threading.Thread(target=_serve, args=(_jobs,), name="softreduce", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python is exiting, or out of threads; the caller can do all the work.
            break
        _workers.append(thread)
    try:
        for _ in range(min(threads - 1, len(_workers))):
            _jobs.put(functools.partial(worker, frame))
    finally:  # Even on Ctrl-C, the data must outlive the workers' use of it.
        worker(frame)


def _serve(jobs: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def _openmp() -> Any:
    extension = sys.modules.get("torch._C")
    return extension and _openmp_of(extension.__file__)


@functools.cache
def _openmp_of(library: str) -> Any:
    """Returns the entry to torch's own workers, which spin after each torch operation and would slow a pool.

    A forked child inherits OpenMP's books but not its threads, and would hang. Only the kernel knows of a fork that
    came before this module's import.
    """
    status = Path("/proc/self/stat")
    if sys.platform != "linux" or not status.exists():
        return None
    if int(status.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
        return None
    parallel = getattr(ctypes.CDLL(library), "GOMP_parallel", None)
    if parallel:
        parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


def _forget_threads() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _workers.clear()
    _openmp_of.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)
