"""The engine that runs programs as plain PyTorch: for transforms, higher derivatives, export, and other devices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _operations
from ..._engine import data_shape
from ..._math import cross_entropy as losses
from ..._operations.losses import options_of
from ..._program import RECORD_FIELDS, Level, Program, Role
from ..._types import LossOptions, Partition
from .folds import Folds
from .indices import checked_ids, counts_of, index_of
from .lines import TensorLine, Value
from .routing import is_exported
from .tensors import accumulator, astype, widest_float


class Formulas:
    """Implements `Engine`. A precise result keeps the dtype that it was computed in, unless it goes to `out`."""

    def __init__(self, is_differentiated: bool) -> None:
        self.is_differentiated = is_differentiated

    def run(
        self,
        program: Program,
        axis: int,
        groups: Partition | None,
        /,
        *,
        source: Partition | None = None,
        out: Sequence[Tensor | None] | None = None,
        **arguments: Any,
    ) -> Any:
        like, evaluated = arguments[program.first], self.evaluate(program, axis, groups, source, arguments)
        dtype = like.dtype if arguments.get("result_format") is None else getattr(torch, arguments["result_format"])
        results: list[Tensor | None] = []
        for at, placement in enumerate(program.results):
            if evaluated[at] is None:
                results.append(None if out is None else out[at])
                continue
            result = torch.stack(evaluated[at]) if placement.role is Role.RECORD else evaluated[at].contiguous()
            if result.is_floating_point() and not placement.is_precise:
                result = astype(result, dtype)
            if out is not None and (memory := out[at]) is not None:
                memory.view(-1)[: result.numel()].copy_(result.reshape(-1))
                result = memory
            results.append(result)
        return tuple(results) if program.returns_tuple else results[0]

    def evaluate(
        self, program: Program, axis: int, groups: Partition | None, source: Partition | None, arguments: dict[str, Any]
    ) -> list[Any]:
        """Returns each result as it was computed, in any dtype and strides, and a record as a list of its fields."""
        like = arguments[program.first]
        folds = Folds(like, data_shape(program, like.shape, axis, groups), axis, groups)
        line, values = TensorLine(folds, self.is_differentiated), dict(arguments)
        for name, role in program.roles.items():
            if (x := arguments[name]) is not None:
                is_widened = x.is_floating_point() and not program.copies_bits
                values[name] = _placed(line, astype(x, accumulator(x.dtype)) if is_widened else x, role, source)
        if torch.compiler.is_dynamo_compiling():
            for name, x in arguments.items():
                if isinstance(x, tuple):
                    values[name] = _with_shared_integers(line, x)
        returned = program.function(line, **values)
        results = returned if program.returns_tuple else [returned]
        return [_taken(folds, results[at], placement.role) for at, placement in enumerate(program.results)]

    def empty(self, like: Tensor, shape: Sequence[int], format: str | None = None) -> Tensor:
        return like.new_empty(shape, dtype=getattr(torch, format) if format else None)

    def counts(self, groups: Partition) -> Tensor:
        return counts_of(groups)


def _placed(line: TensorLine, x: Tensor, role: Role, source: Partition | None) -> Any:
    folds = line.folds
    if role is Role.ELEMENTS:
        return line.elements(x)
    if role is Role.PER_LINE:
        return line.table(folds.as_table(x))
    if role is Role.RECORD:
        fields = x.reshape(-1)[: x.numel() // RECORD_FIELDS * RECORD_FIELDS].view(RECORD_FIELDS, *folds.table_shape)
        return tuple(line.table(field) for field in fields)
    if role is Role.PER_POSITION:
        return line.elements(folds.along_axis(x))
    if role is Role.PER_HEAD:
        return line.elements(x.unsqueeze(2))
    if role is Role.AT_SOURCE:
        assert source is not None
        return line.elements(x.to(widest_float(x)).index_select(0, index_of(source)).to(x.dtype))
    return line.shared(x.reshape(()) if role is Role.SCALAR else x)


def _with_shared_integers(line: TensorLine, options: Any) -> Any:
    """Dynamo cannot compare a `Value` with an integer that it keeps symbolic, such as the number of classes."""
    zero = line.folds.like.new_zeros((), dtype=torch.int64)
    return type(options)(*[line.shared(zero + each) if type(each) is int else each for each in options])


def _taken(folds: Folds, value: Any, role: Role) -> Any:
    if value is None:
        return None
    if role is Role.RECORD:
        return [_taken(folds, field, Role.PER_LINE) for field in value]
    assert isinstance(value, Value)
    if role is Role.SCALAR:
        return value.tensor
    if role is Role.PER_LINE:
        return folds.expanded(value.tensor, folds.table_shape)
    elements = value.at(int(Level.ELEMENT))
    return elements.squeeze(2) if role is Role.PER_HEAD else folds.expanded(elements, folds.shape)


FORMULAS = Formulas(is_differentiated=True)
IN_PLACE_OF_KERNELS = Formulas(is_differentiated=False)


def softmax(
    x: Tensor, mask: Tensor | None, groups: Partition | None, axis: int, scale: float, log: bool, format: str | None
) -> Tensor:
    if log or groups is not None or scale != 1 or format is not None or not is_exported():
        return _operations.softmax(FORMULAS, x, mask, groups, axis, scale, log, format)
    # Runtimes have one fast operator for it.
    is_absent = x == -torch.inf if mask is None else (x == -torch.inf) | ~mask
    logits = x.to(accumulator(x.dtype)).masked_fill(is_absent, -torch.inf)
    result = logits.masked_fill(is_absent.all(axis, keepdim=True), 0).softmax(axis)
    return result.masked_fill(is_absent, 0).to(x.dtype)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    groups: Partition | None,
    axis: int,
    reduction: str,
    options: LossOptions,
) -> tuple[Tensor, Tensor]:
    """Returns the loss, and of the kernels' state only its last entry: the mean's denominator."""
    classes, has_ids, dtype = logits.shape[axis], target.ndim != logits.ndim, accumulator(logits.dtype)
    if has_ids:
        target = checked_ids(target, classes, "target", options.ignore_index)
    # A weight may be so small that the gradient, which meets its inverse first, needs the wide type.
    weight, sample_weight = (x if x is None else x.to(widest_float(x)) for x in (weight, sample_weight))
    arguments: dict[str, Any] = {
        "logits": logits,
        "ids": target if has_ids else None,
        "target": None if has_ids else target,
        "weight": weight,
        "class_weights": torch.nn.functional.pad(weight, (0, 1)) if has_ids and weight is not None else None,
        "sample_weight": sample_weight,
        "options": options_of(options, classes, is_grouped=groups is not None),
        "reduction": reduction,
        "gradient_comes": "never",
        "with_denominator": reduction != "none",
    }
    each, loss, denominator, *_ = FORMULAS.evaluate(losses.loss, axis, groups, source=None, arguments=arguments)
    if reduction == "none":
        loss, denominator = each if groups is not None else each.squeeze(axis), each.new_zeros(())
    return astype(loss, dtype).contiguous(), astype(denominator, dtype).reshape(1)


def cross_entropy_backward(grad: Tensor, state: Tensor | None, logits: Tensor, *rest: Any) -> Tensor:
    """The gradient's own program starts from the state, through which autograd could not reach the logits."""
    return _vjp(lambda logits: cross_entropy(logits, *rest)[0], logits, grad)


def cross_entropy_with_gradient(logits: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    loss = cross_entropy(logits, *rest)[0]
    return loss, cross_entropy_backward(torch.ones_like(loss), None, logits, *rest)


def cross_entropy_derivative(
    logits: Tensor, target: Tensor, grad: Tensor | None, direction: Tensor | None, *rest: Any
) -> Tensor:
    weight, sample_weight, axis, reduction, options, kind = rest

    def loss(logits: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(logits, target, weight, sample_weight, None, axis, reduction, options)[0]

    def gradient(logits: Tensor) -> Tensor:
        result, pull_back = torch.func.vjp(lambda logits: loss(logits, target), logits)[:2]
        return pull_back(torch.ones_like(result) if grad is None else grad)[0]

    if kind == "loss":
        return loss(logits, target)
    if kind == "target gradient":
        assert grad is not None
        return _vjp(lambda target: loss(logits, target), target, grad).to(logits.dtype)
    if direction is None:
        return gradient(logits)
    if kind == "curvature":
        return _vjp(gradient, logits, direction.to(logits.dtype))
    return (gradient(logits) * direction).sum(axis if reduction == "none" else None, dtype=accumulator(logits.dtype))


def reduce_backward(grad: Tensor, x: Tensor, groups: Partition, axis: int, how: str, ddof: float) -> Tensor:
    return _vjp(lambda x: _operations.reduce(FORMULAS, x, groups, axis, how, 0.0, ddof), x, grad)


def _vjp(function: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> Tensor:
    return torch.func.vjp(function, x)[1](grad)[0]
