"""Runs a program on tensors. This is the host's work for every call, so whatever can be remembered is in `calls`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._program import Program, flattened
from .._types import Partition
from .calls import Call, Grouping, binding_of, call_of
from .partitions import plan_of


def empty(like: Tensor, shape: Sequence[int], format: str | None = None) -> Tensor:
    return like.new_empty(shape) if format is None else like.new_empty(shape, dtype=getattr(torch, format))


def run(
    program: Program,
    axis: int,
    groups: Partition | None,
    /,
    *,
    source: Partition | None = None,
    out: Sequence[Tensor | None] | None = None,
    **arguments: Any,
) -> Any:
    first = arguments[program.first]
    shape, device, flat = first.shape, first.get_device(), flattened(arguments)
    binding = binding_of(program, arguments, flat, shape[axis] if groups is None else groups.length)
    operands = [flat[name] for name in binding.inputs]
    strides = tuple([None if operands[at].is_contiguous() else operands[at].stride() for at in binding.elements])
    sources = None if source is None else source.size
    grouping = None if groups is None else Grouping(groups.length, groups.size, groups.index is None, sources)
    call = call_of(binding, shape, strides, axis, grouping, device)
    for at in binding.tables + call.copied:
        operands[at] = operands[at].contiguous()
    results = [
        first.new_empty(call.shapes[at], dtype=dtype) if out is None or out[at] is None else out[at]
        for at, dtype in enumerate(binding.dtypes)
    ]
    operands += results
    if device < 0 or device == torch.cuda.current_device():
        _launch(call, operands, groups, source)
    else:
        with torch.cuda.device(device):
            _launch(call, operands, groups, source)
    return tuple(results) if program.returns_tuple else results[0]


def _launch(call: Call, operands: list[Any], groups: Partition | None, source: Partition | None) -> None:
    # An index is checked even if there is nothing to do.
    plan = None if groups is None else plan_of(groups)
    source_plan = None if source is None else plan_of(source)
    if not call.launches:
        return
    addresses = 0
    for at in call.vectors:
        addresses |= operands[at].data_ptr()
    arrays, scratch, launches = call.prepared(addresses % 16 == 0)
    if plan is not None and "starts" in arrays:
        plan.sort()
    for name in arrays:
        if name == "scratch":  # Where no line is cut, any tensor can stand in.
            operands.append(operands[-1].new_empty(scratch, dtype=torch.int64) if scratch else operands[-1])
        else:
            operands.append(source_plan.index if source_plan and name == "source" else getattr(plan, name))
    for launch, integers in launches:
        launch(*operands, *integers)
