"""Works out all that a call needs from the types and shapes of its arguments, and remembers it for the next."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._engine import remember, result_shape, signature_of
from .._program import (
    REFUSED,
    Format,
    Graph,
    Node,
    Operand,
    Output,
    Program,
    Role,
    Symbol,
    TracedLine,
    Tracing,
    flattened,
    graph_of,
    split_at_totals,
)
from .._shapes import around, resized
from .._types import FORMATS
from . import tiles
from .kernels import kernel_of
from .layouts import Strided, Variant, strides_of, unit_of, vector_operands
from .partitions import index_format

ACCEPTED = "accepted"
LONGEST_INT32_AXIS = 2**31 - 2**20  # The last tile reaches past the end.


class Binding:
    """One graph of a program, with the types, strides and options of its arguments.

    Attributes:
        is_over_lines: It takes totals, and its one line has an element for each line of the data.
        inputs: The operands that the kernel reads, in its order.
        outputs: Those that it writes, with their dtypes, where None stands for that of the first operand.
        strides: By their places, those of the inputs with a value for each element that are not contiguous.
        copied: The places of the other inputs that are not.
    """

    def __init__(
        self, program: Program, graph: Graph, arguments: Mapping[str, Any], position: str, *, is_over_lines: bool
    ) -> None:
        self.name, self.graph, self.position, self.is_over_lines = program.name, graph, position, is_over_lines
        self.inputs = list(dict.fromkeys(each.name for each in graph.inputs))
        self.roles = {each.name: each.role for each in graph.operands}
        self.outputs = {
            operand.name: None if program.copies_bits else getattr(torch, operand.format)
            for operand, _ in graph.outputs
        }
        strides = {
            at: x.stride()
            for at, x in enumerate(map(arguments.get, self.inputs))
            if isinstance(x, Tensor) and not x.is_contiguous()
        }
        self.strides = {at: each for at, each in strides.items() if self.roles[self.inputs[at]] is Role.ELEMENTS}
        self.copied = [at for at in strides if at not in self.strides]


class Grouping(NamedTuple):
    length: int
    size: int
    is_sorted: bool
    sources: int | None  # For a program over edges.


class Prepared(NamedTuple):
    """Each launch takes the operands, then the named `arrays`, and then its own integers."""

    arrays: tuple[str, ...]
    scratch: int  # Its length.
    launches: list[tuple[Callable[..., None], list[int]]]


class Call:
    """A binding with the shapes of its arguments.

    Attributes:
        outputs: The name, shape and dtype of each.
        copied: The places of the inputs whose strides the kernel cannot follow.
        vectors: The places of the operands whose alignment matters.
    """

    def __init__(
        self,
        binding: Binding,
        first: tuple[int, ...],
        axis: int,
        grouping: Grouping | None,
        device: int,
    ) -> None:
        graph, self._device = binding.graph, device
        if binding.is_over_lines:
            count = math.prod(resized(first, axis, 1 if grouping is None else grouping.size))
            first, axis, grouping = (count,), 0, None
        self.is_grouped = grouping is not None
        data = tuple(first) if grouping is None else resized(first, axis, grouping.length)
        sources = None if grouping is None else grouping.sources
        outer, inner = around(data, axis)
        heads, channels = (1, inner) if sources is None else data[1:]
        size = 1 if grouping is None else grouping.size
        geometry = tiles.Geometry(
            outer, data[axis], heads, channels, size, is_grouped=grouping is not None, is_leading=axis == 0
        )
        tiling = tiles.choose(graph, geometry)
        self.outputs = [
            (name, () if binding.is_over_lines else result_shape(binding.roles[name], data, axis, size), dtype)
            for name, dtype in binding.outputs.items()
        ]
        self.launches = tiles.launches_of(tiling, geometry)
        self._cells = outer * tiles.slots_of(tiling, geometry) * inner

        self._sizes = {"outer": outer, "length": data[axis], "size": size, "channels": channels}
        self.copied, strided, followed = list(binding.copied), [], []
        for at, given in binding.strides.items():
            if (found := strides_of(data, given, axis)) is None:
                self.copied.append(at)
                continue
            name = binding.inputs[at]
            followed.append(found)
            strided.append(Strided(name, found.batch_length > 1, found.row_stride == 1, found.column_stride))
            self._sizes |= {f"{name}_{field}": value for field, value in found._asdict().items()}

        constants = {"heads": heads}
        if sources is not None or inner == 1:
            constants |= {"channels": channels, "inner": inner}
        if axis == 0:
            constants["outer"] = 1
        if grouping is None:
            constants["size"] = 1
        if inner != 1:
            unit = unit_of(inner, followed)
        else:
            unit = 1 if grouping or tiles.has_varying_length(graph, geometry) else unit_of(data[axis], followed)
        self.vectors = vector_operands(graph, inner > 1) if unit > 1 else ()
        self._variant = Variant(
            name=binding.name,
            graph=graph,
            tiling=tiling,
            position=binding.position,
            index_format=None if grouping is None else index_format(size),
            source_format=None if sources is None else index_format(sources),
            is_sorted=grouping is None or grouping.is_sorted,
            constants=tuple(constants.items()),
            strided=tuple(strided),
            unit=unit,
            aligned=self.vectors,
        )
        self._prepared: dict[bool, Prepared] = {}

    def prepared(self, is_aligned: bool) -> Prepared:
        if is_aligned not in self._prepared:
            variant = self._variant if is_aligned else self._variant._replace(aligned=())
            source, compiled = kernel_of(variant, self._device)
            sizes = [self._sizes[name] for name in source.sizes]
            launches = [
                (compiled[programs, 1, 1], [*sizes, 1 << step] if source.steps > 1 else sizes)
                for step, programs in self.launches
            ]
            self._prepared[is_aligned] = Prepared(tuple(source.arrays), source.tables * self._cells, launches)
        return self._prepared[is_aligned]


call_of = functools.lru_cache(maxsize=1024)(Call)


class Bound(NamedTuple):
    bindings: list[Binding]  # In the order in which they run.
    options: dict[str, Any]  # The fields of named tuples, by their names in a graph.
    results: list[str]


_bound: dict[tuple[object, ...], Bound] = {}


def _accepted(is_refused: Node) -> Output:
    """One boolean for the whole call, which PyTorch can assert without a wait."""
    refusals = TracedLine(Tracing()).total(Symbol(is_refused).to("float32"))
    return Output(Operand(ACCEPTED, Role.SCALAR, "bool"), (refusals == 0).node)


def bind(program: Program, arguments: Mapping[str, Any], length: int) -> Bound:
    key = (length > LONGEST_INT32_AXIS, *signature_of(program, arguments))
    if found := _bound.get(key):
        return found
    position = "int64" if key[0] else "int32"
    described = {name: Format(FORMATS[x.dtype]) if isinstance(x, Tensor) else x for name, x in arguments.items()}
    traced = program.trace(described, Tracing(position=position))
    outputs = tuple(_accepted(each.value) if each.operand is REFUSED else each for each in traced.outputs)
    graphs = split_at_totals(graph_of(outputs, traced.needed))
    bindings = [
        Binding(program, graph, arguments, position, is_over_lines=graph is not graphs.lines)
        for graph in graphs
        if graph
    ]
    options = flattened({name: arguments[name] for name in program.switches})
    return remember(_bound, key, Bound(bindings, options, [f"result{at}" for at in range(len(program.results))]))
