"""Runs a program on tensors. This is the host's work for every call, so whatever can be remembered is in `calls`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._program import Program
from .._types import Partition
from .calls import ACCEPTED, Call, Grouping, bind, call_of
from .partitions import assert_on_device, plan_of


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
    shape, device, grouping = first.shape, first.get_device(), None
    if device >= 0 and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return run(program, axis, groups, source=source, out=out, **arguments)
    if groups is not None:
        grouping = Grouping(groups.length, groups.size, groups.index is None, None if source is None else source.size)
    bindings, options, results = bind(program, arguments, shape[axis] if groups is None else groups.length)
    arguments |= options
    if out is not None:
        arguments.update(zip(results, out, strict=True))
    if ACCEPTED in bindings[-1].outputs:
        arguments[ACCEPTED] = first.new_ones((), dtype=torch.bool)
    for binding in bindings:
        call, operands = call_of(binding, shape, axis, grouping, device), [arguments[name] for name in binding.inputs]
        for at in call.copied:
            operands[at] = operands[at].contiguous()
        for name, lengths, dtype in call.outputs:
            if arguments.get(name) is None:
                arguments[name] = first.new_empty(*lengths or [()], dtype=dtype)  # Quicker than a tuple.
            operands.append(arguments[name])
        _launch(call, operands, groups if call.is_grouped else None, source)
    if ACCEPTED in arguments:
        assert_on_device(arguments[ACCEPTED], program.refusal)
    return tuple(map(arguments.get, results)) if program.returns_tuple else arguments[results[0]]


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
