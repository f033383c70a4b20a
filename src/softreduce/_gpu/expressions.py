"""The Triton text of each operation of a graph that neither touches memory nor needs a loop."""

import math

from .._program import Node

# The shape of a value that is the same everywhere. The interpreter mistypes comparisons of true scalars.
SINGLE = (1, 1, 1, 1)

_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "{0} * -1",  # Triton's own negation is `0 - x`, which never gives -0.
    "abs": "tl.abs({0})",
    "sqrt": "tl.sqrt({0})",
    "maximum": "tl.where({0} > {1}, {0}, {1})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
    "exp": "exp_in_float64({0} * {1})",
    "expm1": "tanh({0} * 0.5) * (tl.exp({0}) + 1)",
    "log": "tl.log({0})",
    "log1p": "log1p({0})",
    "tanh": "tanh({0} * {1}.to({type}))",
    "where": "tl.where({0}, {1}, {2})",
    "cast": "{0}.to({type})",
    "bitcast": "{0}.to({type}, bitcast=True)",
    "position": "row",
    "place": "tl.where(row == {1}, {0}, tl.full((), 0, {type}))",
    "channel_sum": "tl.sum(tl.where(has_column, {0}, 0), 3, keep_dims=True)",
}
_IN_FLOAT32 = {
    # The plain forms are approximations.
    "div": "tl.div_rn({0}, {1})",
    "sqrt": "tl.sqrt_rn({0})",
    # One rounded factor serves for the scale and the base. A subnormal result is 0.
    "exp": f"tl.exp2({{0}} * ({{1}} * {math.log2(math.e)}).to(tl.float32))",
}

# How a fold joins two partial results, and Triton's reduction for it where there is one.
JOINS = {
    "sum": "{0} + {1}",
    "max": "tl.maximum({0}, {1})",
    "product": "{0} * {1}",
    "mantissa_product": "multiply_mantissas({0}, {1})",
}
REDUCTIONS = {"sum": "tl.sum", "max": "tl.max"}


def type_name(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{dtype}"


def filled(value: object, dtype: str, shape: tuple[int, ...] = ()) -> str:
    """A bare Python float would be rounded to float32."""
    if repr(value) == "-0.0":
        return f"tl.full({shape}, 0, {type_name(dtype)}) * -1"
    literal = f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
    return f"tl.full({shape}, {literal}, {type_name(dtype)})"


def expression(node: Node, arguments: list[str]) -> str:
    if node.op == "constant":
        return filled(node.attribute, node.dtype, SINGLE)
    templates = _IN_FLOAT32 if node.dtype == "float32" and node.op in _IN_FLOAT32 else _TEMPLATES
    return templates[node.op].format(*arguments, type=type_name(node.dtype))
