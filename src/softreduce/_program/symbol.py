"""`Symbol`: stands for a tensor while a program is traced, and has the same operators and methods."""

from typing import NoReturn, TypeAlias

from .graph import Level, Node, node

_ORDER = ("bool", "int32", "int64", "float32", "float64")

Value: TypeAlias = "Symbol | float"


class Symbol:
    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def dtype(self) -> str:
        return self.node.dtype

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A program cannot use `if`, `and`, `or` or `not` on a symbol, whose values are unknown while it is traced. "
            "Use .where(), &, | and ~, or branch on an option that is None, a bool or a string."
        )

    def __float__(self) -> NoReturn:
        raise TypeError("A symbol has no value while a program is traced. Use its methods, as in x.sqrt(), not math's.")

    __int__ = __index__ = __float__
    __array_ufunc__ = None

    def __getattr__(self, name: str) -> NoReturn:
        offered = ", ".join(each for each in vars(Symbol) if not each.startswith("_") and each != "node")
        raise AttributeError(
            f"A symbol has no {name!r}. Programs may use its operators, the line's folds, and {offered}."
        )

    def __add__(self, other: Value) -> "Symbol":
        return apply("add", self, other)

    def __sub__(self, other: Value) -> "Symbol":
        return apply("sub", self, other)

    def __rsub__(self, other: Value) -> "Symbol":
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> "Symbol":
        return apply("mul", self, other)

    def __truediv__(self, other: Value) -> "Symbol":
        return apply("div", self, other)

    def __rtruediv__(self, other: Value) -> "Symbol":
        return apply("div", other, self)

    def __and__(self, other: Value) -> "Symbol":
        return apply("and", self, other)

    def __or__(self, other: Value) -> "Symbol":
        return apply("or", self, other)

    def __xor__(self, other: Value) -> "Symbol":
        return apply("xor", self, other)

    def __lshift__(self, other: Value) -> "Symbol":
        return apply("shl", self, other)

    def __rshift__(self, other: Value) -> "Symbol":
        return apply("shr", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Symbol":
        return apply("neg", self)

    def __invert__(self) -> "Symbol":
        return apply("not", self)

    def __lt__(self, other: Value) -> "Symbol":
        return _compare("lt", self, other)

    def __le__(self, other: Value) -> "Symbol":
        return _compare("le", self, other)

    def __gt__(self, other: Value) -> "Symbol":
        return _compare("lt", other, self)

    def __ge__(self, other: Value) -> "Symbol":
        return _compare("le", other, self)

    def __eq__(self, other: Value) -> "Symbol":  # type: ignore[override]
        return _compare("eq", self, other)

    def __ne__(self, other: Value) -> "Symbol":  # type: ignore[override]
        return _compare("ne", self, other)

    def logical_not(self) -> "Symbol":
        """The spelling of `~` for programs, since Dynamo cannot follow that operator when they run on tensors."""
        return ~self

    def abs(self) -> "Symbol":
        return apply("abs", self)

    def sqrt(self) -> "Symbol":
        return apply("sqrt", self)

    def clamp_min(self, lowest: Value) -> "Symbol":
        """NaN stays NaN."""
        return apply("maximum", lowest, self)

    def where(self, condition: "Symbol", other: Value) -> "Symbol":
        """Returns this where the condition holds, and `other` elsewhere."""
        return _choose(condition, self, other)

    def masked_fill(self, condition: "Symbol", value: Value) -> "Symbol":
        return _choose(condition, value, self)

    def to(self, dtype: str) -> "Symbol":
        return Symbol(as_node(self, dtype))

    def detach(self) -> "Symbol":
        """Hides the value from autograd when the program runs on tensors."""
        return self

    def bitcast(self) -> "Symbol":
        """Shows the bits of a float as an integer, or the reverse. Tensors lack it, so it serves only `tracing`."""
        kind = "float" if self.dtype.startswith("int") else "int"
        return Symbol(node("bitcast", [self.node], kind + self.dtype[-2:]))


def as_node(value: Value, dtype: str) -> Node:
    if isinstance(value, Symbol):
        return value.node if value.dtype == dtype else node("cast", [value.node], dtype)
    if not isinstance(value, int | float):
        raise TypeError(f"A program computes with symbols and Python numbers, and not with {type(value).__name__}.")
    return node("constant", (), dtype, {"f": float, "i": int, "b": bool}[dtype[0]](value))


def _common_dtype(*values: Value) -> str:
    """As in PyTorch, a number takes the type of the floats that it meets."""
    data = [x.dtype for x in values if isinstance(x, Symbol) and x.node.level > Level.CALL]
    dtypes = [x.dtype if isinstance(x, Symbol) else "float32" if isinstance(x, float) else "bool" for x in values]
    widest = max(dtypes, key=_ORDER.index)
    if not data:
        return "float64" if widest.startswith("float") else widest
    common = max(data, key=_ORDER.index)
    if common.startswith("float"):
        return common
    return "float32" if widest.startswith("float") else widest


def apply(op: str, *values: Value) -> Symbol:
    dtype = _common_dtype(*values)
    if op in ("add", "sub", "mul", "neg", "div") and dtype == "bool":
        raise TypeError(f"A program cannot {op} booleans. Convert them with .to(), or use &, | and ~.")
    if op in ("div", "sqrt", "abs") and not dtype.startswith("float"):
        raise TypeError(f"{op} needs floats, and not {dtype}. Convert them with .to().")
    return Symbol(node(op, [as_node(each, dtype) for each in values], dtype))


def _compare(op: str, a: Value, b: Value) -> Symbol:
    dtype = _common_dtype(a, b)
    return Symbol(node(op, [as_node(a, dtype), as_node(b, dtype)], "bool"))


def _choose(condition: Symbol, a: Value, b: Value) -> Symbol:
    if not isinstance(condition, Symbol) or condition.dtype != "bool":
        raise TypeError("The condition of where and masked_fill must be a comparison of symbols.")
    dtype = _common_dtype(a, b)
    return Symbol(node("where", [condition.node, as_node(a, dtype), as_node(b, dtype)], dtype))
