"""`run`: traces a program, plans a loop for it, and keeps that plan for the next call of the same kind."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._engine import RefusedError, data_shape, result_shape
from .._program import DOUBTED, REFUSED, Format, Graph, Program, Role, Tracing, flattened
from .._shapes import around
from .._types import FORMATS, Array, Partition
from .loops import choice
from .loops.call import Call, Loop
from .loops.stream import Stream
from .partitions import plan_of
from .runtime import memory

_MOST_RECIPES = 1024
_UNSET = bytes(8)  # A flag that the graph does not have.
_COMPILED_IN = {type(None), bool, str}


class _Variant:
    """A program for one kind of arguments, whatever their shapes: its graphs, and its results' formats."""

    def __init__(self, program: Program, arguments: dict[str, Any], is_long: bool) -> None:
        arrays = [name for name in program.roles if arguments[name] is not None]
        self._program = program
        self._formats = arguments | {name: Format(FORMATS[arguments[name].dtype]) for name in arrays}
        self._careful = Tracing(position="int64" if is_long else "int32")
        self.format: str = self._formats[program.first].name
        self.elements = [name for name in arrays if program.roles[name] is Role.ELEMENTS]
        self.others = [name for name in arrays if name not in self.elements]
        self.graph = program.trace(self._formats, self._careful._replace(plain_products=True))
        stored = {each.operand.name: each.operand.format for each in self.graph.outputs}
        self.results = []
        for at, placement in enumerate(program.results):
            format = stored[f"result{at}"]
            is_like_data = program.copies_bits or format == self.format
            self.results.append((f"result{at}", placement.role, None if is_like_data else format))

    @functools.cached_property
    def streamed_graph(self) -> Graph:
        """In a stream each pass costs a trip to memory, so it also tries to do without the maximum."""
        return self._program.trace(self._formats, self._careful._replace(plain_products=True, skips_peak=True))

    @functools.cached_property
    def careful_graph(self) -> Graph:
        return self._program.trace(self._formats, self._careful)


_variants: dict[tuple[object, ...], _Variant] = {}


class _Recipe:
    """How to run a program on arguments of one kind and shape: its results, and its loop."""

    def __init__(
        self,
        program: Program,
        axis: int,
        groups: Partition | None,
        is_over_edges: bool,
        arguments: dict[str, Any],
        kinds: tuple[object, ...],
    ) -> None:
        shape = data_shape(program, arguments[program.first].shape, axis, groups)
        key = (program, shape[axis] >= 2**31, *kinds)
        variant = _variants.get(key) or _variants.setdefault(key, _Variant(program, arguments, shape[axis] >= 2**31))
        (outer, inner), size = around(shape, axis), 1 if groups is None else groups.size
        call = Call(
            variant.graph,
            variant.format,
            shape,
            axis,
            outer,
            shape[axis],
            inner,
            strides={name: memory.strides(arguments[name]) for name in variant.elements},
            size=None if groups is None else size,
            is_sorted=groups is None or plan_of(groups).is_sorted,
            is_over_edges=is_over_edges,
        )
        make_loop = choice.choose_loop(call)
        if make_loop is Stream and call.graph is not variant.streamed_graph:
            call = call._replace(graph=variant.streamed_graph)
        self._variant, self._call, self._make_loop = variant, call, make_loop
        self.results = [(name, result_shape(role, shape, axis, size), format) for name, role, format in variant.results]
        self.copied = [name for name in variant.others if memory.strides(arguments[name]) is not None]
        self.flags = _flags_of(call.graph)
        is_empty = size == 0 or all(0 in result[1] for result in self.results)
        self.loop: Loop = _do_nothing if is_empty else make_loop(call)

    @functools.cached_property
    def careful_loop(self) -> Loop:
        """Does without the shortcuts."""
        return self._make_loop(self._call._replace(graph=self._variant.careful_graph))


@functools.cache
def _flags_of(graph: Graph) -> list[str]:
    return [each.operand.name for each in graph.outputs if each.operand.role is Role.FLAG]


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
    kinds: list[object] = [*arguments]
    layout: list[object] = [program, axis, like.shape, lines and lines.outline]
    operands = arguments
    for name, value in arguments.items():
        kind = type(value)
        if kind in _COMPILED_IN:
            kinds.append(value)
        elif kind is float or kind is int:
            kinds.append(kind)
        elif kind is np.ndarray:
            kinds.append(value.dtype)
            layout.append(value.flags.c_contiguous or memory.strides(value))
        elif isinstance(value, tuple):
            option_kinds, numbers = _options(name, value)
            kinds.append(option_kinds)
            operands = operands | numbers
        else:
            kinds.append(value.dtype)
            layout.append(memory.strides(value))
    key = (*layout, *kinds)
    recipe = _recipes.get(key)
    if recipe is None:
        if len(_recipes) >= _MOST_RECIPES:
            _recipes.clear()
        recipe = _recipes[key] = _Recipe(program, axis, groups, source is not None, arguments, tuple(kinds))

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
