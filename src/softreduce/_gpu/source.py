"""Writes the Triton source of a kernel: a flat function for each step, and one that runs the step it is told to.

All steps share one kernel, so that the first long line or hub of a job causes no compilation.
"""

import re
from typing import NamedTuple

from .._program import Role
from .layouts import Strides, Variant
from .steps import StepWriter, stored_as


class Source(NamedTuple):
    """The kernel takes the graph's operands, the `arrays`, the `sizes`, and if it has several steps, `1 << step`."""

    text: str
    operands: dict[str, str]  # The dtype of each parameter.
    arrays: dict[str, str]
    sizes: list[str]
    steps: int
    tables: int  # In the scratch memory.


def write(variant: Variant) -> Source:
    given = {each.name for each in variant.graph.operands}
    steps = variant.tiling.steps
    tables = list(dict.fromkeys(each.name for step in steps for each in step.graph.operands if each.name not in given))
    bodies = [StepWriter(variant, step, tables).body() for step in steps]
    used = set(re.findall(r"\w+", " ".join(line for body in bodies for line in body)))

    operands = {
        f"{each.name}_{'number' if each.role is Role.NUMBER else 'ptr'}": stored_as(each.format)
        for each in variant.graph.operands
    }
    offered = {
        "index": variant.index_format,
        "order": "int64",
        "starts": "int64",
        "source": variant.source_format,
        "scratch": "int64",
    }
    arrays = {name: dtype for name, dtype in offered.items() if dtype and name in used}
    strides = [f"{each.name}_{field}" for each in variant.strided for field in Strides._fields]
    constants = dict(variant.constants)
    sizes = [name for name in ("outer", "length", "size", "channels") if name not in constants]
    sizes += [name for name in strides if name in used]

    names = ", ".join([*operands, *arrays, *sizes])
    text = []
    for number, body in enumerate(bodies):
        text += _function(f"step{number}", names, [*_preamble(variant, operands, sizes), *body])
    typed = [f"{name}: tl.{dtype}" if name.endswith("_number") else name for name, dtype in operands.items()]
    typed += [*arrays, *[f"{name}: tl.int64" for name in sizes]]
    calls = [f"step0({names})"]
    if len(steps) > 1:
        typed.append("step: tl.int32")
        # One bit for each step, since LLVM would make an indirect jump of a row of equalities.
        calls = [line for at in range(len(steps)) for line in (f"if step & {1 << at} != 0:", f"    step{at}({names})")]
    aligned = [name for at, name in enumerate(operands) if at in variant.aligned]
    unknown = [name for name in [*operands, *arrays, *sizes, "step"] if name not in aligned]
    text += _function(f"{variant.name}_kernel", ", ".join(typed), calls, f"(do_not_specialize={unknown})")
    return Source("\n".join(text), operands, arrays, sizes, steps=len(steps), tables=len(tables))


def _function(name: str, parameters: str, body: list[str], options: str = "") -> list[str]:
    return [f"@triton.jit{options}", f"def {name}({parameters}):", *[f"    {line}" for line in body], "", ""]


def _preamble(variant: Variant, operands: dict[str, str], sizes: list[str]) -> list[str]:
    """Gives the parameters their types, which the interpreter would take from their values."""
    constants = dict(variant.constants)
    text = [
        f"{name} = {name}.to(tl.pointer_type(tl.{dtype}))"
        for name, dtype in operands.items()
        if name.endswith("_ptr") and "int" in dtype
    ]
    text += [f"{name}: tl.constexpr = {value}" for name, value in constants.items()]
    has_columns = constants.get("inner") != 1
    multiples = ["channels" if has_columns else "length"]
    for each in variant.strided:
        multiples += [f"{each.name}_outer_stride", f"{each.name}_batch_stride"]
        multiples += [f"{each.name}_row_stride"] if each.column_stride else []
    for name in sizes:  # Rounding changes no value, but shows Triton that the unit divides it.
        rounding = f" // {variant.unit} * {variant.unit}" if variant.unit > 1 and name in multiples else ""
        text.append(f"{name} = {name}.to(tl.int64){rounding}")
    return text if "inner" in constants else [*text, "inner = channels"]
