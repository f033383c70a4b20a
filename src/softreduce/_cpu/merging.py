"""Merges the states of a line's pieces, in order."""

import functools
from typing import Any

from .._shapes import ceil_div
from .._types import Array
from .kernel import TASK_WORK, Kernel
from .lines import Line
from .operation import EMITS, FINISH, MERGE, STATE, Operation
from .pointers import Pointer, load_state, store_state
from .settings import LANES, register_lanes, vector_settings


@Kernel
def _merge(
    task: int,
    table: Pointer,
    plane: int,
    firsts: Pointer,
    owners: Pointer,
    lines: int,
    pieces: int,
    size: int,
    inner: int,
    span: int,
    extras: Any,
) -> None:
    spans = (inner + span - 1) // span
    outer, which = task // spans // lines, task // spans % lines
    first, last = (firsts[which], firsts[which + 1]) if lines > 1 else (0, pieces)
    left = task % spans * span
    for column in range(left, left + span if left + span < inner else inner, LANES):
        columns = inner - column
        slots = table + outer * pieces * inner + column
        state = load_state(STATE, slots + first * inner, plane, columns)
        for piece in range(first + 1, last):
            state = MERGE(state, load_state(STATE, slots + piece * inner, plane, columns), extras)
        if EMITS:
            for piece in range(first, last):
                store_state(slots + piece * inner, plane, state, columns)
        else:
            FINISH(
                state, Line(0, 0, 0, column, columns, (outer * size + owners[first]) * inner + column, owners), extras
            )


@functools.cache
def _kernel(operation: Operation, format: str) -> Kernel:
    lanes = register_lanes(format)
    vectors = vector_settings(format, lanes)
    if operation.term is None:  # Long chains of merges need float64.
        vectors = vector_settings("float64", lanes)
    return _merge.bind(**operation.specialised(vectors))


def merge_pieces(
    operation: Operation, format: str, table: Array, firsts: Array, owners: Array, size: int, like: Array, extras: Any
) -> None:
    """Finishes each line, or for an operation that emits, gives each piece the state of its whole line.

    `table` is `(fields, outer, pieces, inner)`. Line `k` has the pieces from `firsts[k]` to `firsts[k + 1]`, and each
    piece belongs to the group `owners[piece]`, of `size` groups. Without these two, all pieces make one line.
    """
    _, outer, pieces, inner = table.shape
    lines = 1 if firsts is None else len(firsts) - 1
    span = 64 * ceil_div(TASK_WORK * lines, 64 * pieces)
    tasks, plane = outer * lines * ceil_div(inner, span), outer * pieces * inner
    arguments = (table, plane, firsts, owners, lines, pieces, size, inner, span, extras)
    _kernel(operation, format)(tasks, plane, like, *arguments)
