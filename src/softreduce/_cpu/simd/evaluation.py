"""Writes the instructions for a graph's nodes. A loop supplies the leaves, and decides when the folds are known."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..._program import Graph, Level, Node, Role, ancestors
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from . import elementary
from .rows import join

Argument = Value | Pointer

_EXPONENT_BITS, _EXPONENT_OF_ONE = 2047 << 52, 1023 << 52

_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne", "xor")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "abs": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "maximum": Value.maximum,
    "where": Value.select,
    "bitcast": Value.bitcast,
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
}


def _multiply(term: Value, total: Value) -> Value:
    product = term * total
    return ((product.bitcast() & _EXPONENT_BITS) != 0).select(product, 0) if product.is_float else product


def _multiply_mantissas(term: Value, total: Value) -> Value:
    return (((term * total).bitcast() & ~_EXPONENT_BITS) | _EXPONENT_OF_ONE).bitcast()


# `merge(term, total)` for each fold.
MERGES: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "count": operator.add,
    "max": Value.maximum,
    "product": _multiply,
    "mantissa_product": _multiply_mantissas,
}


class Operands:
    """A kernel's operands by name, and the values that are the same in the whole call."""

    def __init__(self, code: Builder, graph: Graph, arguments: Sequence[Argument] | dict[str, Argument]) -> None:
        """Takes the arguments by name, or in the order of the graph's operands."""
        self.code, names = code, [each.name for each in graph.operands]
        named = arguments if isinstance(arguments, dict) else dict(zip(names, arguments, strict=True))
        self.pointers = {name: each for name, each in named.items() if isinstance(each, Pointer)}

        def leaf(node: Node) -> Value:
            argument = named[node.operand.name]
            return argument if isinstance(argument, Value) else argument.load(0)

        self.shared: dict[Node, Value] = {}
        values = Values(self, leaf)
        self.shared = {node: values[node] for node in graph.nodes if node.level is Level.CALL}


class Values:
    """The values of nodes at one place in a kernel. Each is computed where it is first asked for."""

    def __init__(self, operands: Operands, leaf: Callable[[Node], Value], known: Mapping[Node, Value] = {}) -> None:
        self._operands, self._leaf = operands, leaf
        self.known = {**operands.shared, **known}

    def __getitem__(self, node: Node) -> Value:
        if node not in self.known:
            self.known[node] = self._compute(node)
        return self.known[node]

    def vector(self, node: Node, lanes: int) -> Value:
        return self._operands.code.convert(self[node], node.dtype, lanes)

    def _compute(self, node: Node) -> Value:
        if node.op == "constant":
            assert isinstance(node.attribute, int | float)
            return self._operands.code.convert(node.attribute, node.dtype)
        if node.op in ("input", "position"):
            return self._leaf(node)
        arguments = [self[each] for each in node.arguments]
        if node.op == "cast":
            return arguments[0].to(node.dtype)
        if node.op == "lookup":
            table, ids = self._operands.pointers[node.operand.name], arguments[0]
            return table.decode(join([(table + ids.lane(k)).read(1) for k in range(ids.lanes)]))
        if node.op == "place":
            return (arguments[1] == self._leaf(_POSITION).to("int64")).select(arguments[0], 0)
        return _OPERATIONS[node.op](*arguments)


_POSITION = Node("position", (), "int64", None)


def line_values_in(roots: Iterable[Node]) -> list[Node]:
    """Returns the values for each line that the roots' elements are computed from."""
    found = ancestors(roots, lambda each: each.level is not Level.ELEMENT)
    return [each for each in found if each.level is Level.LINE]


@functools.cache
def element_inputs(graph: Graph) -> list[str]:
    return [each.name for each in graph.inputs if each.role is Role.ELEMENTS]
