"""`Kernel`: runs a jitted function over numbered tasks, on as many threads as pay off."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba import types

from .compiler import jitted, load_tasks
from .frames import BYTES_CONTENT, packer
from .memory import FORMATS
from .pointers import PointerType
from .sharing import run_tasks
from .threads import WORK_PER_THREAD, threads_for

TASK_WORK = 2**13  # Elements in a task: few enough to share out evenly, and enough to hide the cost of a claim.


class Kernel:
    """A function `body(task, *arguments)`, compiled on first use for each set of settings and argument types.

    Arguments are ints, floats, arrays or tensors (seen as a `Pointer` to their first element), None (an absent
    `Pointer`) and named tuples of these. Tasks must write to separate places, and be cut by the data alone, so that
    the result does not depend on the number of threads.
    """

    def __init__(self, body: Callable[..., None], settings: Mapping[str, Any] | None = None) -> None:
        self.body = jitted(body)
        self.settings = settings or {}
        self.entries: dict[bytes, Any] = {}
        self.variants: dict[tuple[Any, ...], Kernel] = {}

    def bind(self, **settings: Any) -> "Kernel":
        """Returns the kernel with these settings. It takes microseconds, so hot paths keep the result."""
        return self.variants.setdefault(tuple(settings.items()), Kernel(self.body, settings))

    def __call__(self, tasks: int, work: int, like: Any, *arguments: Any) -> None:
        """Runs the tasks, which touch about `work` elements in all. The kind of `like` decides the thread count."""
        kinds, frame = packer()(arguments)
        entry = self.entries.get(kinds) or self._load(kinds, arguments)
        if tasks > 1 and work >= 2 * WORK_PER_THREAD:
            on_tensors = not isinstance(like, np.ndarray)
            threads = threads_for(work, on_tensors)
            if threads > 1:
                address = id(frame) + BYTES_CONTENT
                run_tasks(entry=entry.address, frame=address, tasks=tasks, threads=threads, on_tensors=on_tensors)
                return
        entry(frame, 0, tasks)

    def _load(self, kinds: bytes, arguments: tuple[Any, ...]) -> Any:
        address = load_tasks(self.body, self.settings, tuple(map(_numba_type, arguments)))
        entry: Any = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)(address)
        entry.address = address
        return self.entries.setdefault(kinds, entry)


def _numba_type(argument: Any) -> types.Type:
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_numba_type(each) for each in argument], type(argument))
    if type(argument) in (int, float):
        return types.int64 if type(argument) is int else types.float64
    return PointerType(None if argument is None else FORMATS[argument.dtype])
