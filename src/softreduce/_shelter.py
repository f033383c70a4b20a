"""Runs the compiler, or the definition of operators, where no interrupt or fork can leave it half done.

Python raises Ctrl-C, and whatever else a signal handler raises, on the main thread only. So the work gets a thread of
its own, and runs to its end even if the caller stops waiting. A fork, and the interpreter's exit, wait for it.
"""

import _thread  # An interrupt inside `threading.Thread.start` can leave the new thread blocked for ever.
import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_lock: Any = threading.RLock()
_held_during_forks = [_lock]


def sheltered(function: Callable[[], Result]) -> Result:
    """Returns `function()`, or raises what it raises. Only one such function runs at a time."""
    results: list[Result] = []
    errors: list[BaseException] = []
    done = threading.Lock()
    done.acquire()

    def run() -> None:
        with _lock:
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)
            done.release()

    # Another thread would wait for ever for a lock that this one holds, or for an interpreter that is ending.
    if sys.is_finalizing() or any(lock._is_owned() for lock in _held_during_forks):
        run()
    else:
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:  # There are no more threads.
            run()
    done.acquire()
    if errors:
        raise errors.pop()
    return results[0]


def hold_during_forks(lock: Any) -> None:
    """Makes forks wait for an `RLock` that sheltered work needs. Name locks in the order in which they nest."""
    _held_during_forks.append(lock)


def _before_fork() -> None:
    for lock in _held_during_forks:
        # Python would discard an interrupt here, and fork without the lock.
        with contextlib.suppress(BaseException):
            lock.acquire()
        while not lock._is_owned():
            with contextlib.suppress(BaseException):
                lock.acquire()


def _after_fork() -> None:
    for lock in _held_during_forks:
        lock.release()


@atexit.register
def _before_exit() -> None:
    with _lock:  # LLVM must not be running when its globals are destroyed.
        pass


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
