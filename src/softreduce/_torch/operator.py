"""`Primitive`: one callable that joins a kernel, its plain formula, its gradient rule and its operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from .._types import LossOptions, Partition
from .routing import PLAIN_TYPES, engine_name, engine_of, is_recorded, is_transformed

LIBRARY = torch.library.Library("softreduce", "FRAGMENT")

# Operators take only tensors and scalars, so these argument types are spelled out in their schemas.
_SPELLED_OUT = {
    "Groups": "Tensor? {0}_index, Tensor? {0}_ptr, SymInt {0}_size, SymInt {0}_length, str {0}_name",
    "LossOptions": "SymInt ignore_index, float smoothing, float scale, float softcap, float z_loss",
}


class Primitive:
    """The function `name` of the engines, made differentiable and traceable.

    Args:
        name: The function's name in `_cpu` and `_gpu`, and the operator's in `torch.ops.softreduce`.
        parameters: The operator's parameters, where the types `Groups` and `LossOptions` may also appear. The first
            is a tensor, and chooses the engine.
        outputs: The number of results. Only the first is differentiable.
        kernel: Serves every engine, in place of their own functions.
        formula: The same function in plain, differentiable PyTorch.
        fake: Returns empty results of the right shapes and dtypes. All results are contiguous.
        save: `save(ctx, arguments, results)` keeps what `backward` needs.
        backward: `backward(ctx, grad)` returns a tuple with the gradients of the first `differentiable` arguments.
            Where any other gradient is needed, the formula runs instead of the kernel.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        *,
        formula: Callable[..., Any],
        fake: Callable[..., Any],
        outputs: int = 1,
        kernel: Callable[..., Any] | None = None,
        save: Callable[..., None] | None = None,
        backward: Callable[..., tuple[Tensor | None, ...]] | None = None,
        differentiable: int = 1,
    ) -> None:
        self.name, self.kernel, self.formula = name, kernel, formula
        self.differentiable = differentiable if backward else 0
        declared = [parameter.split() for parameter in parameters.split(",")]
        self.types = [kind for kind, _ in declared]
        self.tensors = [at for at, kind in enumerate(self.types) if kind.startswith("Tensor")]
        self.partitions = [at for at, kind in enumerate(self.types) if kind == "Groups"]
        spelled = ", ".join(_SPELLED_OUT.get(kind, kind + " {0}").format(label) for kind, label in declared)
        LIBRARY.define(f"{name}({spelled}) -> ({', '.join(['Tensor'] * outputs)})", tags=[torch.Tag.pt2_compliant_tag])
        self.operator = getattr(torch.ops.softreduce, name).default
        LIBRARY.impl(name, self._compute, "CompositeExplicitAutograd")
        LIBRARY.impl(name, self._differentiate, "Autograd")
        LIBRARY.impl(name, lambda *flat: formula(*self._unflatten(flat)), "FuncTorchBatchedDecomposition")
        torch.library.register_fake(self.operator, lambda *flat: fake(*self._unflatten(flat)), lib=LIBRARY)
        if save and backward:
            self.apply = autograd_function(name, save, backward, len(declared) - differentiable + 1)

    def __call__(self, *arguments: Any) -> Any:
        if engine_name(arguments[0]) is None or is_transformed():
            return self.formula(*arguments)
        if is_recorded():
            return self.operator(*self._flatten(arguments))
        for at in self.tensors:
            tensor = arguments[at]
            if tensor is not None:
                if type(tensor) not in PLAIN_TYPES or tensor.is_neg():
                    return self.operator(*self._flatten(arguments))
                if is_legacy_batchedtensor(tensor):  # The upstream gradient of a vectorised Jacobian.
                    return self.formula(*arguments)
        for at in self.partitions:
            groups = arguments[at]
            if groups is not None and type(groups.ptr if groups.index is None else groups.index) not in PLAIN_TYPES:
                return self.operator(*self._flatten(arguments))
        return self._run(self._kernel_for(arguments[0]), arguments)

    def _kernel_for(self, x: Tensor) -> Callable[..., Any]:
        return self.kernel or getattr(engine_of(x), self.name)

    def _run(self, kernel: Callable[..., Any], arguments: Any) -> Any:
        last = -1
        if torch.is_grad_enabled():
            for at in self.tensors:
                if arguments[at] is not None and arguments[at].requires_grad:
                    last = at
        if last < 0:
            return kernel(*arguments)
        return self.apply(*arguments, kernel) if last < self.differentiable else self.formula(*arguments)

    def _compute(self, *flat: Any) -> Any:
        kernel = self._kernel_for(flat[0]) if engine_name(flat[0]) else self.formula
        return kernel(*self._unflatten(flat))

    def _differentiate(self, *flat: Any) -> Any:
        arguments = self._unflatten(flat)
        return self.formula(*arguments) if is_transformed() else self._run(self._below_autograd, arguments)

    def _below_autograd(self, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator(*self._flatten(arguments))

    def _flatten(self, arguments: Any) -> list[Any]:
        flat: list[Any] = []
        for kind, value in zip(self.types, arguments, strict=True):
            if kind != "Groups":
                flat.extend(value if kind == "LossOptions" else [value])
            elif value is None:
                flat.extend([None, None, 0, 0, ""])
            else:
                flat.extend([value.index, value.ptr, value.size, value.length, value.name])
        return flat

    def _unflatten(self, flat: Any) -> list[Any]:
        values = iter(flat)
        arguments: list[Any] = []
        for kind in self.types:
            if kind not in _SPELLED_OUT:
                arguments.append(next(values))
                continue
            fields = [next(values) for _ in _SPELLED_OUT[kind].split(",")]
            if kind == "LossOptions":
                arguments.append(LossOptions(*fields))
            else:
                arguments.append(None if fields[0] is None and fields[1] is None else Partition(*fields))
        return arguments


def autograd_function(name: str, save: Callable[..., None], rule: Callable[..., Any], constants: int) -> Any:
    """Returns `apply(*arguments, kernel)`, which runs `kernel` and records `rule` as its gradient."""
    no_gradients = (None,) * constants

    def forward(ctx: Any, *arguments: Any) -> Any:
        kernel, arguments = arguments[-1], arguments[:-1]
        results = kernel(*arguments)
        if type(results) is tuple:
            ctx.mark_non_differentiable(*results[1:])
            ctx.set_materialize_grads(False)
        save(ctx, arguments, results)
        return results

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        return (None,) * len(ctx.needs_input_grad) if grad is None else rule(ctx, grad) + no_gradients

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
    # `Function.apply` first looks for torch.func transforms, which never get this far.
    return super(torch.autograd.Function, function).apply
