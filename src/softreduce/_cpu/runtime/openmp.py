"""PyTorch's team of OpenMP threads, which spin after each of its operations and would fight a second set of threads.

A forked child inherits OpenMP's record of the team but not its threads, and hangs when it next uses it. So the team is
borrowed only in a process that is known not to be a fork.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple


class Team(NamedTuple):
    """The addresses of two C functions."""

    parallel: int  # `parallel(function, argument, threads, 0)` runs `function(argument)` on each thread, and waits.
    rank: int  # `rank()` numbers the threads as torch's own loops do.


_STATUS = Path("/proc/self/stat")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC among Linux's process flags

_importing_process: int | None = os.getpid()


def team_of(threads: int) -> Team | None:
    """Returns torch's team, if that is safe to use and has exactly this many threads.

    OpenMP ends the threads that a smaller team leaves out, and torch would have to start them again.
    """
    if os.getpid() != _importing_process or threads != sys.modules["torch"].get_num_threads():
        return None
    return _entry()


@functools.cache
def _entry() -> Team | None:
    if sys.platform != "linux" or _may_be_a_fork():
        return None
    try:
        library = ctypes.CDLL(sys.modules["torch._C"].__file__)
        functions = (library.GOMP_parallel, library.omp_get_thread_num)
        return Team(*[ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions])
    except (AttributeError, OSError):  # This torch was built without OpenMP.
        return None


def _may_be_a_fork() -> bool:
    """Whether a fork may have come before this module's import. It takes a "no", and no "yes", to rule that out."""
    answers = {_forked_according_to_linux(), _forked_according_to_glibc()}
    return True in answers or False not in answers


def _forked_according_to_linux() -> bool | None:
    try:
        flags = int(_STATUS.read_bytes().rpartition(b")")[2].split()[6])
    except (OSError, IndexError, ValueError):
        return None
    return bool(flags & _FORKED_WITHOUT_EXEC) if flags else None  # gVisor shows 0 for every process.


def _forked_according_to_glibc() -> bool | None:
    """glibc counts forks, and shows the count in one place: a `pthread_once_t` holds `4 * forks + 1` while it runs."""
    libc = ctypes.CDLL(None)
    if not (hasattr(libc, "gnu_get_libc_version") and hasattr(libc, "pthread_once")):
        return None
    once, seen = ctypes.c_int(), ctypes.c_int()
    look = functools.partial(ctypes.memmove, ctypes.byref(seen), ctypes.byref(once), ctypes.sizeof(once))
    libc.pthread_once(ctypes.byref(once), ctypes.CFUNCTYPE(None)(look))
    forks, state = divmod(seen.value, 4)
    return forks > 0 if state == 1 else None


def _note_fork() -> None:
    global _importing_process
    _importing_process = None  # In a namespace of its own, a child can have its parent's id.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)
