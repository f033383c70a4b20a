"""`run`: traces a program, plans a loop for it, and keeps that plan for the next call of the same kind."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._engine import RefusedError, data_shape, result_shape
from .._program import DOUBTED, REFUSED, Format, Graph, Program, Role, Tracing, flattened
from .._types import FORMATS, Array, Partition
from .loops import choice
from .loops.call import Call, Loop
from .loops.stream import Stream
from .partitions import CheckedGroups, plan_of
from .runtime import memory

_MOST_RECIPES = 4096
_UNSET = bytes(8)  # A flag that the graph does not have.
_COMPILED_IN = {type(None), bool, str}


class _Recipe:
    """How to run one program on one kind of arguments: its results, and its loop."""

    def __init__(
        self, program: Program, axis: int, groups: CheckedGroups | None, is_over_edges: bool, arguments: dict[str, Any]
    ) -> None:
        arrays = {name: arguments[name] for name in program.roles if arguments[name] is not None}
        formats = arguments | {name: Format(FORMATS[x.dtype]) for name, x in arrays.items()}
        shape = data_shape(program, arrays[program.first].shape, axis, groups)  # type: ignore[arg-type]
        size = 1 if groups is None else groups.size
        self._trace = functools.partial(program.trace, formats)
        self._careful = Tracing(position="int32" if shape[axis] < 2**31 else "int64")
        graph = self._trace(self._careful._replace(plain_products=True))
        are_elements = {name: program.roles[name] is Role.ELEMENTS for name in arrays}
        call = Call(
            graph,
            formats[program.first].name,
            shape,
            axis,
            strides={name: memory.strides(x) for name, x in arrays.items() if are_elements[name]},
            size=None if groups is None else size,
            is_sorted=groups is None or groups.is_sorted,
            is_over_edges=is_over_edges,
        )
        make_loop = choice.choose_loop(call)
        if make_loop is Stream:  # There each pass costs a trip to memory.
            call = call._replace(graph=self._trace(self._careful._replace(plain_products=True, skips_peak=True)))
        self._call, self._make_loop = call, make_loop

        stored = {each.operand.name: each.operand.format for each in graph.outputs}
        self.results = []
        for at, placement in enumerate(program.results):
            format = None if program.copies_bits or stored[f"result{at}"] == call.format else stored[f"result{at}"]
            self.results.append((f"result{at}", result_shape(placement.role, shape, axis, size), format))
        self.copied = [name for name, x in arrays.items() if not are_elements[name] and memory.strides(x) is not None]
        self.flags = [each.operand.name for each in call.graph.outputs if each.operand.role is Role.FLAG]
        is_empty = all(math.prod(result[1]) == 0 for result in self.results)
        self.loop: Loop = _do_nothing if is_empty or size == 0 else make_loop(call)

    @functools.cached_property
    def careful_loop(self) -> Loop:
        """Does without the shortcuts."""
        graph: Graph = self._trace(self._careful)
        return self._make_loop(self._call._replace(graph=graph))


def _do_nothing(*_: object) -> None:
    pass


@functools.lru_cache(maxsize=256)
def _options(name: str, options: tuple[object, ...]) -> tuple[str, dict[str, Any]]:
    """Returns what is compiled in of a named tuple, and its fields by their names in a graph."""
    kinds = [each if type(each) in _COMPILED_IN else type(each) for each in options]
    return repr(kinds), flattened({name: options})


_recipes: dict[tuple[object, ...], _Recipe] = {}


def run(
    program: Program,
    axis: int,
    groups: Partition | None,
    /,
    *,
    source: Partition | None = None,
    out: Sequence[Array | None] | None = None,
    **arguments: Any,
) -> Any:
    like, lines = arguments[program.first], None if groups is None else plan_of(groups)
    kinds: list[object] = [program, axis, like.shape, lines and lines.outline, *arguments]
    operands = arguments
    for name, value in arguments.items():
        kind = type(value)
        if kind in _COMPILED_IN:
            kinds.append(value)
        elif kind is float or kind is int:
            kinds.append(kind)
        elif kind is np.ndarray:
            kinds += (value.dtype, value.flags.c_contiguous or memory.strides(value))
        elif isinstance(value, tuple):
            option_kinds, numbers = _options(name, value)
            kinds.append(option_kinds)
            operands = operands | numbers
        else:
            kinds += (value.dtype, memory.strides(value))
    key = tuple(kinds)
    recipe = _recipes.get(key)
    if recipe is None:
        if len(_recipes) >= _MOST_RECIPES:
            _recipes.clear()
        recipe = _recipes[key] = _Recipe(program, axis, lines, source is not None, arguments)

    for name in recipe.copied:
        operands[name] = memory.contiguous(operands[name])
    results = []
    for at, (name, shape, format) in enumerate(recipe.results):
        result = operands[name] = memory.empty(like, shape, format) if out is None or out[at] is None else out[at]
        results.append(result)
    for name in recipe.flags:
        operands[name] = bytearray(8)
    sources = source and plan_of(source)
    recipe.loop(operands, like, lines, sources)
    if recipe.flags:
        if operands.pop(DOUBTED.name, _UNSET)[0]:
            recipe.careful_loop(operands, like, lines, sources)
        if operands.get(REFUSED.name, _UNSET)[0]:
            raise RefusedError
    return tuple(results) if program.returns_tuple else results[0]


def counts(groups: Partition) -> Array:
    return plan_of(groups).counts()


def checked_ids(ids: Array, classes: int, ignore_index: int) -> Array:
    return ids
