"""`run`: traces a program, plans a loop for it, and keeps that plan for the next call of the same kind."""

import functools
from collections.abc import Sequence
from typing import Any

from .._engine import RefusedError, data_shape, remember, result_shape, signature_of
from .._program import REFUSED, Format, Graph, Program, Role, Tracing, flattened, split_at_totals
from .._shapes import around, merge_axes, resized
from .._types import FORMATS, Array, Partition
from .loops import choice
from .loops.call import Call, Loop
from .loops.stream import Stream
from .loops.totals import WithTotals
from .partitions import plan_of
from .runtime import memory

_LARGE = 2**16  # Elements.


class _Variant:
    """A program for one kind of arguments, whatever the data's shape: its graphs, and its results' formats."""

    def __init__(self, program: Program, arguments: dict[str, Any], is_long: bool, compact: dict[str, Role]) -> None:
        arrays = [name for name in program.roles if arguments[name] is not None]
        self._program = program
        self._formats = arguments | {name: Format(FORMATS[arguments[name].dtype], compact.get(name)) for name in arrays}
        self._careful = Tracing(position="int64" if is_long else "int32")
        self.format: str = self._formats[program.first].name
        strides = {name: memory.strides(arguments[name]) for name in arrays if name not in compact}
        self.strides = {name: each for name, each in strides.items() if program.roles[name] is Role.ELEMENTS}
        self.copied = [name for name, each in strides.items() if name not in self.strides and each is not None]
        self.options = flattened({name: arguments[name] for name in program.switches})
        self.graph = program.trace(self._formats, self._careful._replace(plain_products=True))
        stored = {each.operand.name: each.operand.format for each in self.graph.outputs}
        self.results = []
        for at, placement in enumerate(program.results):
            if format := stored.get(f"result{at}"):
                is_like_data = program.copies_bits or format == self.format
                self.results.append((at, placement.role, None if is_like_data else format))

    @functools.cached_property
    def streamed_graph(self) -> Graph:
        """In a stream each pass costs a trip to memory, so it also tries to do without the maximum."""
        return self._program.trace(self._formats, self._careful._replace(plain_products=True, skips_peak=True))

    @functools.cached_property
    def careful_graph(self) -> Graph:
        return self._program.trace(self._formats, self._careful)


_variants: dict[tuple[object, ...], _Variant] = {}


def _compact_roles(program: Program, arguments: dict[str, Any], axis: int, *, is_grouped: bool) -> dict[str, Role]:
    """Finds the operands whose memory holds only a value for each position, for each line, or one in all."""
    roles = {}
    for name, role in program.roles.items():
        x = arguments[name]
        if role is not Role.ELEMENTS or name == program.first or x is None or not (strides := memory.strides(x)):
            continue
        steps = [step for length, step in merge_axes(resized(x.shape, axis, 1), strides) if length != 1]
        if not any(steps) and strides[axis] == 1:
            roles[name] = Role.PER_POSITION
        elif name in program.broadcast and strides[axis] == 0 and not is_grouped and steps in ([], [0], [1]):
            roles[name] = Role.PER_LINE if steps == [1] else Role.SCALAR
    return roles


class _Recipe:
    """How to run a program on arguments of one kind and shape: its results, and its loop."""

    def __init__(
        self, program: Program, axis: int, groups: Partition | None, is_over_edges: bool, arguments: dict[str, Any]
    ) -> None:
        like = arguments[program.first]
        shape = data_shape(program, like.shape, axis, groups)
        is_long = shape[axis] >= 2**31
        compact = {} if is_over_edges else _compact_roles(program, arguments, axis, is_grouped=groups is not None)
        key = (is_long, *compact.items(), *signature_of(program, arguments))
        variant = _variants.get(key) or remember(_variants, key, _Variant(program, arguments, is_long, compact))
        (outer, inner), size = around(shape, axis), 1 if groups is None else groups.size
        if outer * max(shape[axis], size) * inner >= _LARGE:
            memory.keep_freed_memory()
        call = Call(
            variant.graph,
            variant.format,
            shape,
            axis,
            outer,
            shape[axis],
            inner,
            strides=variant.strides,
            size=None if groups is None else size,
            is_sorted=groups is None or plan_of(groups).is_sorted,
            is_over_edges=is_over_edges,
            streamed_folds=0 if groups is None or is_over_edges else len(variant.streamed_graph.folds),
        )
        self._variant, self._call = variant, call
        shapes = [result_shape(role, shape, axis, size) for _, role, _ in variant.results]
        self.results = [
            (at, f"result{at}", memory.allocator(like, lengths, format))
            for (at, _, format), lengths in zip(variant.results, shapes, strict=True)
        ]
        self.no_results: list[Array | None] = [None] * len(program.results)
        self.copied, self.options, self.loop, graph = variant.copied, variant.options, None, call.graph
        if (size and any(0 not in each for each in shapes)) or split_at_totals(graph).after:
            self.loop, graph = _plan(call, streamed=variant.streamed_graph if call.streamed_folds else graph)
        self.flags = _flags_of(graph)

    @functools.cached_property
    def careful_loop(self) -> Loop:
        """Does without the shortcuts."""
        graph = self._variant.careful_graph
        return _plan(self._call._replace(graph=graph, streamed_folds=len(graph.folds)), streamed=graph)[0]


def _plan(call: Call, streamed: Graph) -> tuple[Loop, Graph]:
    """Returns the loop, and the graph that it runs: the call's own, or for a stream the other."""
    lines = split_at_totals(call.graph).lines
    has_totals = lines is not call.graph
    make_loop = choice.choose_loop(call._replace(graph=lines) if has_totals else call)
    if make_loop is Stream and streamed is not call.graph:
        call = call._replace(graph=streamed)
    return WithTotals(call, make_loop) if has_totals else make_loop(call), call.graph


@functools.cache
def _flags_of(graph: Graph) -> list[str]:
    """A doubt comes first, since the careful loop that follows it may yet refuse."""
    return sorted(each.operand.name for each in graph.outputs if each.operand.role is Role.FLAG)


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
    key = (axis, like.shape, lines and lines.outline, *signature_of(program, arguments))
    recipe = _recipes.get(key) or remember(_recipes, key, _Recipe(program, axis, groups, bool(source), arguments))

    operands = arguments
    operands |= recipe.options
    for name in recipe.copied:
        operands[name] = memory.contiguous(operands[name])
    results = list(out or recipe.no_results)
    for at, name, allocate in recipe.results:
        if results[at] is None:
            results[at] = allocate(like)
        operands[name] = results[at]
    for name in recipe.flags:
        operands[name] = bytearray(8)
    sources = source and plan_of(source)
    if recipe.loop:
        recipe.loop.run(operands, like, lines, sources)
    if lines:
        lines.check()  # Some loops never read the index.
    if sources:
        sources.check()
    for name in recipe.flags:
        if operands[name][0]:
            if name == REFUSED.name:
                raise RefusedError
            del operands[name]
            recipe.careful_loop.run(operands, like, lines, sources)
    return tuple(results) if program.returns_tuple else results[0]


def counts(groups: Partition) -> Array:
    return plan_of(groups).counts()
