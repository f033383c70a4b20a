"""What an engine is: something that runs any program over the lines of its operands."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ._program import RECORD_FIELDS, Program, Role
from ._shapes import resized
from ._types import Array, ArrayLike, Partition

Plan = TypeVar("Plan")

_MOST_PLANS = 1024


class RefusedError(Exception):
    """A program's `refuse` held for some line. The caller finds out which, and says so."""


class Engine(Protocol):
    """The modules `_cpu` and `_gpu` are engines, and so is `formulas.Formulas`."""

    def run(
        self,
        program: Program,
        axis: int,
        groups: Partition | None,
        /,
        *,
        source: Partition | None = None,
        out: Sequence[ArrayLike] | None = None,
        **arguments: Any,
    ) -> Any:
        """Returns the program's result, or a tuple of them, contiguous and of the first operand's kind.

        Operands that have a value for each element may have any strides. Of all others, only the order of the
        elements counts, and a record may be followed by more.

        Args:
            groups: Divides `axis` into lines. With None, the whole axis is one.
            source: For a program over edges, each edge's row in the `AtSource` operands.
            out: For each result, contiguous memory for it or None. An element's result may replace its first operand.
        """

    def empty(self, like: ArrayLike, shape: Sequence[int], format: str | None = None) -> ArrayLike:
        """Returns contiguous memory beside `like`, and of its dtype unless `format` names another."""

    def counts(self, groups: Partition) -> Array:
        """Returns the number of rows in each group, as an operand."""


def signature_of(program: Program, arguments: Mapping[str, Any]) -> list[object]:
    """Returns all that a plan can depend on, but for the shape of the data. Every call pays for this."""
    signature: list[object] = [program]
    for name in program.roles:
        x = arguments[name]
        if x is None:
            signature.append(None)
        elif type(x) is np.ndarray:
            signature += x.dtype, x.flags.c_contiguous or (x.strides, x.flags.aligned)
        else:
            signature += x.dtype, x.is_contiguous() or x.stride()
    for name in program.numbers:
        signature.append(type(arguments[name]))
    for name in program.switches:
        signature.append(arguments[name])
    return signature


def remember(known: dict[tuple[object, ...], Plan], key: tuple[object, ...], plan: Plan) -> Plan:
    if len(known) >= _MOST_PLANS:
        known.clear()
    known[key] = plan
    return plan


def data_shape(program: Program, first: Sequence[int], axis: int, groups: Partition | None) -> tuple[int, ...]:
    """Returns the shape of the elements, given that of the program's first operand."""
    if program.roles[program.first] is Role.ELEMENTS:
        return tuple(first)
    assert groups is not None
    return resized(first, axis, groups.length)


def result_shape(role: Role, data: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    """Returns the shape of a result, for elements of the shape `data` in `size` lines along the axis."""
    if role is Role.ELEMENTS:
        return tuple(data)
    if role is Role.SCALAR:
        return ()
    if role is Role.PER_HEAD:
        return tuple(data[:2])
    table = resized(data, axis, size)
    return (RECORD_FIELDS, *table) if role is Role.RECORD else table
