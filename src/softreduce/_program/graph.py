"""The graph of a traced program: what engines compile.

The operations of a node, by `Node.op`:

| Kind | Operations |
|---|---|
| Leaves | `input` (of an `Operand`), `constant`, `position` (along the axis) |
| Arithmetic | `add sub mul div neg abs sqrt maximum`, where `maximum(a, b)` is `b` if either is NaN |
| Comparisons and bits | `lt le eq ne and or xor not shl shr`, where `shr` keeps the sign |
| Functions | `exp(x, scale)`, `expm1(x)`, `log(x)`, `log1p(x)` and `tanh(x, scale)`, as `Line` describes them |
| Choice and types | `where(condition, a, b)`, `cast`, `bitcast`, `lookup(ids)` in an `Operand`, at valid ids |
| `place(value, at)` | The line's `value` at the position `at`, and 0 elsewhere |
| `channel_sum(x)` | The sum over each head's channels |
| Folds over a line | `sum`, `count` (a sum of ones), `max` (which may ignore NaN), `product`, `mantissa_product` |
| `total(x)` | The float64 sum of a value over all lines, which `totals` turns into a fold of another graph |

The arguments of an operation have its dtype, except for conditions, ids, scales and what is cast or compared.
`product` makes a subnormal partial result 0. `mantissa_product` takes float64 of magnitudes from 1 to 2, and drops the
powers of two of every partial result.
"""

import enum
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

FOLDS = ("sum", "count", "max", "product", "mantissa_product")


class Level(enum.IntEnum):
    """What a value varies with."""

    CALL = 0
    LINE = 1
    ELEMENT = 2


class Role(enum.Enum):
    """How an operand lies beside data of shape `(outer, length, inner)`, in `size` lines along the middle axis."""

    ELEMENTS = enum.auto()  # (outer, length, inner)
    PER_LINE = enum.auto()  # (outer, size, inner)
    RECORD = enum.auto()  # (fields, outer, size, inner)
    PER_POSITION = enum.auto()  # (length,)
    LOOKUP = enum.auto()  # 1-D, of any length.
    SCALAR = enum.auto()  # One element.
    NUMBER = enum.auto()  # A Python int or float.
    # For edges, `outer` is 1, `length` counts the edges, and `inner` is `heads * channels`.
    AT_SOURCE = enum.auto()  # (sources, heads, channels), read at each edge's source.
    PER_HEAD = enum.auto()  # (edges, heads)
    PER_CHANNEL = enum.auto()  # (heads, channels)
    FLAG = enum.auto()  # An output that tells whether a condition held for any line.


_LEVELS = {
    **dict.fromkeys([Role.SCALAR, Role.NUMBER], Level.CALL),
    **dict.fromkeys([Role.PER_LINE, Role.RECORD, Role.PER_CHANNEL], Level.LINE),
}


class Operand(NamedTuple):
    name: str
    role: Role
    format: str  # The dtype in memory, such as "bfloat16".
    field: int = 0  # Of a record.


class Carried(NamedTuple):
    """Marks a sum whose terms depend on the line's maximum in a way that lets pieces with other maxima be merged.

    `kind` is one of "powers", "ties", "other powers", "gaps" and "power gaps"; `stages` has their rules.
    """

    kind: str
    peak: "Node"
    scale: "Node"
    companion: "Node | None" = None


Attribute: TypeAlias = Operand | Carried | float | int | bool | None


class Node:
    """One value of a graph. Equal nodes are the same object."""

    __slots__ = ("arguments", "attribute", "depth", "dtype", "level", "op")

    def __init__(self, op: str, arguments: tuple["Node", ...], dtype: str, attribute: Attribute) -> None:
        self.op, self.arguments, self.dtype, self.attribute = op, arguments, dtype, attribute
        # How many passes over the line must end before the value is known.
        self.depth: int = max((each.depth for each in arguments), default=0) + (op in FOLDS)
        self.level: Level = max((each.level for each in arguments), default=Level.CALL)
        if op in FOLDS:
            self.level = Level.LINE
        elif op in ("position", "place", "channel_sum"):
            self.level = Level.ELEMENT
        elif op == "total":
            self.level, self.depth = Level.CALL, 0
        elif op == "input":
            self.level = _LEVELS.get(self.operand.role, Level.ELEMENT)

    @property
    def operand(self) -> Operand:
        assert isinstance(self.attribute, Operand)
        return self.attribute

    @property
    def start(self) -> float:
        """The result of this fold over no elements."""
        if self.op == "max":
            return -(2 ** (int(self.dtype[3:]) - 1)) if self.dtype.startswith("int") else float("-inf")
        return 1 if self.op.endswith("product") else 0


_nodes: dict[tuple[object, ...], Node] = {}


def node(op: str, arguments: Iterable[Node], dtype: str, attribute: Attribute = None) -> Node:
    arguments = tuple(arguments)
    key = (op, arguments, dtype, repr(attribute) if op == "constant" else attribute)  # 0.0 equals -0.0.
    return _nodes.get(key) or _nodes.setdefault(key, Node(op, arguments, dtype, attribute))


def computed_as(format: str) -> str:
    """Returns the dtype in which elements of `format` are loaded."""
    if "float" in format:
        return "float64" if format == "float64" else "float32"
    return format if format == "bool" else "int64" if format in ("uint32", "int64", "uint64") else "int32"


def load(operand: Operand) -> Node:
    return node("input", (), computed_as(operand.format), operand)


def ancestors(roots: Iterable[Node], stops: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Returns the roots and all that they are computed from, arguments first. It looks behind no node that `stops`."""
    found: dict[Node, None] = {}

    def visit(each: Node) -> None:
        if each not in found:
            for argument in () if stops(each) else each.arguments:
                visit(argument)
            found[each] = None

    for root in roots:
        visit(root)
    return list(found)


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    new = dict(replacements)
    for each in ancestors([root], replacements.__contains__):
        if each not in new:
            new[each] = node(each.op, [new[argument] for argument in each.arguments], each.dtype, each.attribute)
    return new[root]


class Output(NamedTuple):
    operand: Operand
    value: Node


class Graph:
    """What to write, and how to compute it. Make one with `graph_of`, so that equal graphs share their kernels.

    Attributes:
        needed: If not None, a line for which this is false may be skipped: its elements' outputs are then 0, and its
            other outputs do not depend on its folds.
    """

    def __init__(self, outputs: tuple[Output, ...], needed: Node | None) -> None:
        self.outputs, self.needed = outputs, needed
        self.nodes = ancestors([*[each.value for each in outputs], *filter(None, [needed])])
        self.folds = [each for each in self.nodes if each.op in FOLDS]
        self.depth = max((each.depth for each in self.folds), default=0)
        self.inputs = list(dict.fromkeys(each.operand for each in self.nodes if each.op in ("input", "lookup")))
        # Each operand once, in the order in which kernels take them.
        self.operands = list({each.name: each for each in [*self.inputs, *[out.operand for out in outputs]]}.values())
        self.element_outputs = [each for each in outputs if each.operand.role in (Role.ELEMENTS, Role.PER_HEAD)]
        self.line_outputs = [each for each in outputs if each not in self.element_outputs]
        # Whether the elements' outputs need none of the last pass's folds, and so can be written during that pass.
        depths = [each.value.depth for each in self.element_outputs]
        self.writes_early = bool(depths) and max(depths) < self.depth

    def passes(self) -> list[list[Node]]:
        """Returns the folds of each pass over the line. Unless they are written early, the elements take one more."""
        return [[each for each in self.folds if each.depth == depth + 1] for depth in range(self.depth)]

    @functools.cached_property
    def text(self) -> str:
        """Describes the graph fully, in the same words in every process."""
        numbers = {each: at for at, each in enumerate(self.nodes)}
        lines = [
            (each.op, each.dtype, [numbers[x] for x in each.arguments], None if each.op in FOLDS else each.attribute)
            for each in self.nodes
        ]
        outputs = [(each.operand, numbers[each.value]) for each in self.outputs]
        return repr((lines, outputs, self.needed and numbers[self.needed]))


@functools.cache
def graph_of(outputs: tuple[Output, ...], needed: Node | None) -> Graph:
    return Graph(outputs, needed)
