"""Kernels: functions that run over numbered tasks, on as many threads as pay off."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._program import Graph, Role
from ..._types import FORMATS, Array
from ..jit import compiler
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from . import frames
from .sharing import ALONE, crew_of
from .threads import WORK_PER_THREAD, threads_for

TASK_WORK = 2**13  # Elements in a task: few enough to share out evenly, and enough to hide the cost of a claim.

_CACHE_LINE = 64
_NUMBERS = {"int": frames.INTEGER, "float": frames.FLOAT}


class Kernel:
    """Machine code for `write(code, task, *arguments)`.

    Tasks must write to separate places, and be cut by the data alone, so that the result does not depend on the number
    of threads.

    Args:
        description: Tells what `write` writes from what any other call does, given the kinds.
        kinds: For each argument "int", "float", or the format of an array, which arrives as a `Pointer`.
        has_scratch: `write` takes one more argument, the address of memory that belongs to its thread.
    """

    def __init__(
        self, description: str, kinds: Sequence[str], write: Callable[..., object], *, has_scratch: bool = False
    ) -> None:
        kinds = [*kinds, *["int8", "int"] * has_scratch]
        assert len(kinds) <= frames.MOST_ARGUMENTS

        def write_entry(code: Builder) -> None:
            frame, arguments = Pointer(code.arguments[0], "int64"), list[Value | Pointer]()
            for at, kind in enumerate(kinds):
                word = frame[at]
                arguments.append(
                    word if kind == "int" else word.bitcast() if kind == "float" else Pointer.at(word, kind)
                )
            first, last, rank = code.arguments[1:]
            if has_scratch:
                start = frame[len(kinds) - 2] + rank * frame[len(kinds) - 1]
                arguments[-2:] = [(start + (_CACHE_LINE - 1)) & -_CACHE_LINE]
            for task in code.range(first, last):
                write(code, task, *arguments)

        entry = compiler.load(f"{description} {list(kinds)}", write_entry)
        self._header = frames.header_of(entry, bytes(_NUMBERS.get(kind, frames.MEMORY) for kind in kinds))
        self._launch = frames.launcher()

    def run(self, tasks: int, work: int, like: Array, arguments: tuple[object, ...], scratch_bytes: int = 0) -> None:
        """Runs the tasks, which touch about `work` elements in all. The kind of `like` decides the thread count."""
        threads, crew = 1, ALONE
        if tasks > 1 and work >= 2 * WORK_PER_THREAD:
            threads, team = threads_for(work, not isinstance(like, np.ndarray))
            crew = crew_of(threads, team)
        if scratch_bytes:
            spacing = scratch_bytes + 2 * _CACHE_LINE
            arguments += np.empty(threads * spacing, np.int8), spacing
        self._launch(self._header, tasks, crew, arguments)


def kinds_of(graph: Graph) -> list[str]:
    return [each.format[:-2] if each.role is Role.NUMBER else each.format for each in graph.operands]


class HandWritten:
    """A kernel that is no graph, for sorting and hashing. It is compiled for each set of dtypes that it meets."""

    def __init__(self, write: Callable[..., None]) -> None:
        self._write = write
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def run(self, tasks: int, work: int, like: Array, arrays: tuple[Array, ...], *integers: int) -> None:
        dtypes = tuple([each.dtype for each in arrays])
        if dtypes not in self._kernels:
            kinds = [*[FORMATS[each] for each in dtypes], *["int"] * len(integers)]
            self._kernels[dtypes] = Kernel(f"{self._write.__module__}.{self._write.__name__}", kinds, self._write)
        self._kernels[dtypes].run(tasks, work, like, arrays + integers)
