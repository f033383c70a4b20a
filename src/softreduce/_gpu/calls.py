"""Works out all that a call needs from the types and shapes of its arguments, and remembers it for the next."""

import functools
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._engine import result_shape
from .._program import Format, Program, Role, Tracing, graph_of
from .._shapes import around, resized
from .._types import FORMATS
from . import tiles
from .kernels import kernel_of
from .layouts import Strided, Variant, strides_of, unit_of, vector_operands
from .partitions import index_format

LONGEST_INT32_AXIS = 2**31 - 2**20  # The last tile reaches past the end.


class Binding:
    """A program with the types of its arguments.

    Attributes:
        inputs: The arguments that the kernel takes, in its order.
        elements, tables: The places among them of the tensors that may have any strides, and of the other tensors.
        dtypes: Of each result, or None for that of the first operand.
    """

    def __init__(self, program: Program, arguments: Mapping[str, Any], position: str) -> None:
        described = {name: Format(FORMATS[x.dtype]) if isinstance(x, Tensor) else x for name, x in arguments.items()}
        traced = program.trace(described, Tracing(position=position))
        outputs = tuple(each for each in traced.outputs if each.operand.role is not Role.FLAG)
        self.program, self.position, self.graph = program, position, graph_of(outputs, traced.needed)
        roles = {each.name: each.role for each in self.graph.inputs}
        self.inputs = list(roles)
        self.elements = [at for at, role in enumerate(roles.values()) if role is Role.ELEMENTS]
        self.tables = [at for at, role in enumerate(roles.values()) if role not in (Role.ELEMENTS, Role.NUMBER)]
        formats = {each.operand.name: each.operand.format for each in outputs}
        self.dtypes = [None if program.copies_bits else getattr(torch, format) for format in formats.values()]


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
    """A binding with the shapes and strides of its arguments, where None stands for contiguous strides.

    Attributes:
        shapes: Of the results.
        copied: The places of the inputs whose strides the kernel cannot follow.
        vectors: The places of the operands whose alignment matters.
    """

    def __init__(
        self,
        binding: Binding,
        first: tuple[int, ...],
        strides: tuple[tuple[int, ...] | None, ...],
        axis: int,
        grouping: Grouping | None,
        device: int,
    ) -> None:
        graph, self._device = binding.graph, device
        data = tuple(first) if grouping is None else resized(first, axis, grouping.length)
        sources = None if grouping is None else grouping.sources
        outer, inner = around(data, axis)
        heads, channels = (1, inner) if sources is None else data[1:]
        size = 1 if grouping is None else grouping.size
        geometry = tiles.Geometry(
            outer, data[axis], heads, channels, size, is_grouped=grouping is not None, is_leading=axis == 0
        )
        tiling = tiles.choose(graph, geometry)
        self.shapes = [result_shape(each.role, data, axis, size) for each in binding.program.results]
        self.launches = tiles.launches_of(tiling, geometry)
        self._cells = outer * tiles.slots_of(tiling, geometry) * inner

        self._sizes = {"outer": outer, "length": data[axis], "size": size, "channels": channels}
        self.copied, strided, followed = [], [], []
        for at, given in zip(binding.elements, strides, strict=True):
            if given is None:
                continue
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
            name=binding.program.name,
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


class _Signature:
    """A program with the names and Python types of its arguments. Only a few of those then tell bindings apart."""

    def __init__(self, program: Program, names: tuple[str, ...], types: tuple[type, ...]) -> None:
        telling = {name: kind for name, kind in zip(names, types, strict=True) if kind not in (int, float, NoneType)}
        self.tensors = [name for name, kind in telling.items() if issubclass(kind, Tensor)]
        self.switches = [name for name, kind in telling.items() if not issubclass(kind, Tensor | tuple)]
        self.bindings: dict[tuple[Any, ...], Binding] = {}


_signature_of = functools.cache(_Signature)


def binding_of(program: Program, arguments: Mapping[str, Any], flat: Mapping[str, Any], length: int) -> Binding:
    position = "int32" if length <= LONGEST_INT32_AXIS else "int64"
    signature = _signature_of(program, tuple(flat), tuple(map(type, flat.values())))
    key = (position, *[flat[name].dtype for name in signature.tensors], *map(flat.get, signature.switches))
    return signature.bindings.get(key) or signature.bindings.setdefault(key, Binding(program, arguments, position))
