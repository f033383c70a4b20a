"""`Program`: a function of a line, whose annotations say how each operand and result lies beside the data."""

import functools
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

from .graph import Graph, Level, Operand, Output, Role, computed_as, graph_of, load
from .symbol import Symbol
from .tracing import TracedLine, Tracing

RECORD_FIELDS = 4


class Placement(NamedTuple):
    role: Role
    is_precise: bool = False  # A result that stays in float32 for half-precision data.
    may_repeat: bool = False  # Along a whole axis, an engine may find that the operand has one value for a line.


Elements: TypeAlias = Annotated[Symbol, Placement(Role.ELEMENTS)]
PreciseElements: TypeAlias = Annotated[Symbol, Placement(Role.ELEMENTS, is_precise=True)]
Broadcast: TypeAlias = Annotated[Symbol, Placement(Role.ELEMENTS, may_repeat=True)]
PerLine: TypeAlias = Annotated[Symbol, Placement(Role.PER_LINE)]
PrecisePerLine: TypeAlias = Annotated[Symbol, Placement(Role.PER_LINE, is_precise=True)]
Record: TypeAlias = Annotated[tuple[Symbol, Symbol, Symbol, Symbol], Placement(Role.RECORD, is_precise=True)]
PerPosition: TypeAlias = Annotated[Symbol, Placement(Role.PER_POSITION)]
Lookup: TypeAlias = Annotated[Symbol, Placement(Role.LOOKUP)]
Scalar: TypeAlias = Annotated[Symbol, Placement(Role.SCALAR)]
Total: TypeAlias = Annotated[Symbol, Placement(Role.SCALAR, is_precise=True)]  # A result from `line.total`.
AtSource: TypeAlias = Annotated[Symbol, Placement(Role.AT_SOURCE)]
PerHead: TypeAlias = Annotated[Symbol, Placement(Role.PER_HEAD)]
PerChannel: TypeAlias = Annotated[Symbol, Placement(Role.PER_CHANNEL)]


class Format(NamedTuple):
    """Stands for an array when a program is traced: the name of its dtype, and any role but the declared one."""

    name: str
    role: Role | None = None


class Program:
    """Engines call it on symbols, through `trace`, and the plain formulas call `function` on tensors.

    An argument without a placement may be a number, which a kernel takes at run time; None, a bool or a string, which
    are compiled in; or a named tuple of those. The first operand gives the shape of the data, and the results' dtype
    unless an argument called `result_format` names another. Among several results, one that is None is not written.

    Attributes:
        roles: The role of each parameter that is an array.
        broadcast: The operands that are declared as `Broadcast`.
        numbers: The parameters that a kernel takes at run time, and `switches` all the rest.
        results: The placement of each result. In a graph they are named "result0", "result1" and so on.
        copies_bits: The result holds only values of the first operand, and zeros. So it may have any dtype.
        refusal: What is wrong with input that it refuses, for an engine whose caller cannot look.
    """

    def __init__(self, function: Callable[..., Any], copies_bits: bool, refusal: str) -> None:
        self.function, self.copies_bits, self.refusal = function, copies_bits, refusal
        self.name = function.__name__
        annotations = dict(function.__annotations__)
        returned = annotations.pop("return")
        self.returns_tuple = typing.get_origin(returned) is tuple
        results = typing.get_args(returned) if self.returns_tuple else [returned]
        self.results = [placement for each in results for placement in _placements(each)]
        self.roles = {name: each.role for name, annotation in annotations.items() for each in _placements(annotation)}
        self.broadcast = [name for name in self.roles if _placements(annotations[name])[0].may_repeat]
        self.first = next(iter(self.roles))
        others = [name for name in list(annotations)[1:] if name not in self.roles]
        self.numbers = [name for name in others if annotations[name] in (int, float)]
        self.switches = [name for name in others if name not in self.numbers]

    def __repr__(self) -> str:
        return f"<program {self.name}>"

    def trace(self, arguments: Mapping[str, object], tracing: Tracing) -> Graph:
        """Returns the graph for arguments in which each array is a `Format`. Only the types of numbers matter."""
        return _trace(self, tuple((name, _kind_of(value)) for name, value in arguments.items()), tracing)


def _placements(annotation: Any) -> list[Placement]:
    """Returns the one placement of an array, which may be optional, and none for anything else."""
    return [
        each.__metadata__[0] for each in (annotation, *typing.get_args(annotation)) if hasattr(each, "__metadata__")
    ]


def program(function: Callable[..., Any] | None = None, *, copies_bits: bool = False, refusal: str = "") -> Any:
    """Makes a `Program` of a function, as `@program` or `@program(copies_bits=True)`."""
    make = functools.partial(Program, copies_bits=copies_bits, refusal=refusal)
    return make(function) if function else make


def flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments by the names that they have in a graph, where a named tuple's fields stand alone."""
    flat = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, tuple):
            flat.update(zip(_field_names(name, type(value)), value, strict=True))
    return flat


@functools.cache
def _field_names(name: str, kind: Any) -> list[str]:
    return [f"{name}_{field}" for field in kind._fields]


def _kind_of(value: Any) -> Any:
    if isinstance(value, tuple) and not isinstance(value, Format):
        return type(value)(*map(_kind_of, value))
    return type(value) if type(value) in (int, float) else value


def _symbol(program: Program, name: str, kind: Any) -> Any:
    if kind in (int, float):
        return Symbol(load(Operand(name, Role.NUMBER, "int64" if kind is int else "float64")))
    if not isinstance(kind, tuple):
        return kind
    if not isinstance(kind, Format):
        fields = zip(_field_names(name, type(kind)), kind, strict=True)
        return type(kind)(*[_symbol(program, *field) for field in fields])
    role, format = kind.role or program.roles[name], _stored_as(program, name, kind.name)
    if role is Role.RECORD:
        return tuple(Symbol(load(Operand(name, role, format, field))) for field in range(RECORD_FIELDS))
    return Symbol(load(Operand(name, role, format)))


def _stored_as(program: Program, name: str, format: str) -> str:
    if not (program.copies_bits and name == program.first):
        return format
    return "int" + ("8" if format == "bool" else format.lstrip("bfloatuin"))


@functools.cache
def _trace(program: Program, kinds: tuple[tuple[str, Any], ...], tracing: Tracing) -> Graph:
    line = TracedLine(tracing)
    returned = program.function(line, **{name: _symbol(program, name, kind) for name, kind in kinds})
    like = dict(kinds).get("result_format") or _stored_as(program, program.first, dict(kinds)[program.first].name)
    outputs = []
    for at, (placement, result) in enumerate(
        zip(program.results, returned if program.returns_tuple else [returned], strict=True)
    ):
        if result is None and program.returns_tuple:
            continue
        for field, value in enumerate(result if placement.role is Role.RECORD else [result]):
            if not isinstance(value, Symbol):
                raise TypeError(f"{program.name} must return symbols, and not {type(value).__name__}.")
            if value.node.level is Level.ELEMENT and placement.role in (Role.PER_LINE, Role.RECORD):
                raise TypeError(
                    f"{program.name} returns a value for each element, where it declares one for each line."
                )
            is_data = program.copies_bits or value.dtype.startswith("float")
            format = "int64" if not is_data else computed_as(like) if placement.is_precise else like
            outputs.append(Output(Operand(f"result{at}", placement.role, format, field), value.node))
    return graph_of((*outputs, *line.flags()), line.needed)
