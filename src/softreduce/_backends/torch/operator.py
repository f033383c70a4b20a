"""`Primitive`: one callable that joins a kernel, its plain formula, its gradient rule and its operator."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress, islice, zip_longest
from typing import Any

import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._types import LossOptions, Partition
from .formulas import FORMULAS
from .gate import Unmeasured, admit, check_memory, is_ready
from .indices import sort_of
from .library import LIBRARY
from .private import (
    below_autograd,
    is_eager,
    is_transformed,
    is_vectorised_gradient,
    single_level_function,
    without_ended_transforms,
)
from .routing import CPU_ENGINE, ENGINES, PLAIN_TYPES, engine_name, engine_of, is_exported, is_recorded
from .transforms import on_a_new_axis, run_transformed

# Operators take only tensors and scalars, so these argument types are spelled out in their schemas.
_SPELLED_OUT = {
    "Groups": "Tensor? {0}_index, Tensor? {0}_ptr, SymInt {0}_size, SymInt {0}_length, str {0}_name",
    "LossOptions": "SymInt ignore_index, float smoothing, float scale, float softcap, float z_loss",
}
_FIELDS = 5  # Of each.
# These follow all other parameters, so that a call that was stored without them still fits.
_FOCAL = "float focal_gamma=0.0"
_SORT = ("Tensor? {0}_checked=None", "Tensor? {0}_order=None", "Tensor? {0}_starts=None")


class Primitive:
    """An operation, made differentiable and traceable.

    Args:
        name: The function's name in `_operations`, and the operator's in `torch.ops.softreduce`.
        parameters: The operator's parameters, where the types `Groups` and `LossOptions` may also appear. Tensors
            come first, and the first of them chooses the engine. A later addition comes last, and defaults to None.
        check: Takes the arguments, and raises unless their shapes and dtypes agree.
        outputs: The number of results. Only the first is differentiable.
        kernel: Takes an engine and the arguments, for an operation that is not in `_operations`.
        formula: Takes the arguments, where the operation should not simply run on the engine of plain formulas.
        fake: Returns empty results of the right shapes and dtypes. All results are contiguous.
        save: `save(ctx, arguments, results)` keeps what `backward` needs. By default, `saved_arguments` has them all.
        backward: `backward(ctx, grad)` returns a tuple with the gradients of the first `differentiable` arguments.
            Where any other gradient is needed, the formula runs instead of the kernel. By default, the formula of a
            single result is differentiated, but only once a backward pass asks.
        tangent: `tangent(arguments, results, *tangents)` is the rule for forward mode. The tangents are those of the
            differentiable arguments, and may be None. Without a rule, or if it returns None, the formula runs.
        batched: The rule for `vmap`, in the form of `on_a_new_axis`. With None, all transforms get the formula.
        folds_groups: Whether the kernel walks the partition named `groups` group by group, which takes a sort.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        *,
        check: Callable[..., object],
        fake: Callable[..., Any],
        formula: Callable[..., Any] | None = None,
        outputs: int = 1,
        kernel: Callable[..., Any] | None = None,
        save: Callable[..., None] | None = None,
        backward: Callable[..., tuple[Tensor | None, ...]] | None = None,
        differentiable: int = 1,
        tangent: Callable[..., Tensor | None] | None = None,
        batched: Callable[..., Any] | None = on_a_new_axis,
        folds_groups: bool = True,
    ) -> None:
        self.name, self.check, self.kernel = name, check, kernel or getattr(_operations, name)
        self.formula = formula = formula or functools.partial(self.kernel, FORMULAS)
        self.on_cpu = functools.partial(self.kernel, _cpu)
        self.tangent, self.batched = tangent, batched
        declared = [parameter.split() for parameter in parameters.split(",")]
        self.types, self.names = [kind for kind, _ in declared], [label.removesuffix("=None") for _, label in declared]
        self.tensors = [at for at, kind in enumerate(self.types) if kind.startswith("Tensor")]
        self.partitions = [at for at, kind in enumerate(self.types) if kind == "Groups"]
        self.folded = [at for at in self.partitions if folds_groups and self.names[at] == "groups"]
        parts = [_SPELLED_OUT.get(kind, kind + " {0}").format(label) for kind, label in declared]
        parts += [_FOCAL] * self.types.count("LossOptions")
        spelled = ", ".join(parts + [each.format(self.names[at]) for at in self.partitions for each in _SORT])
        LIBRARY.define(f"{name}({spelled}) -> ({', '.join(['Tensor'] * outputs)})", tags=[torch.Tag.pt2_compliant_tag])
        self.operator = getattr(torch.ops.softreduce, name).default
        LIBRARY.impl(name, self._compute, "CompositeExplicitAutograd")
        LIBRARY.impl(name, self._differentiate, "Autograd")
        LIBRARY.impl(name, lambda *flat: formula(*self._unflatten(flat)), "FuncTorchBatchedDecomposition")
        torch.library.register_fake(self.operator, lambda *flat: fake(*self._unflatten(flat)), lib=LIBRARY)
        self.differentiable = differentiable if backward else len(self.tensors) * (outputs == 1)
        rules = (save or self._save_arguments, backward or self.backward_by_formula)
        self.apply = autograd_function(name, *rules, constants=len(declared) - self.differentiable + 1)

    def _save_arguments(self, ctx: Any, arguments: Sequence[Any], _: object) -> None:
        ctx.save_for_backward(*arguments[: len(self.tensors)])
        ctx.options = arguments[len(self.tensors) :]

    def backward_by_formula(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[: self.differentiable]
        return gradients_by_formula(self.formula, saved_arguments(ctx), needs, grad)

    def __call__(self, *arguments: Any) -> Any:
        last = self.admits_directly(arguments)
        if last is None:
            return self._route(arguments)
        if last < 0:
            return self.kernel(_cpu, *arguments)
        return self.apply(*arguments, self.on_cpu) if last < self.differentiable else self.formula(*arguments)

    def admits_directly(self, arguments: Any) -> int | None:
        """The shortest way, for plain, contiguous CPU tensors in eager mode. It makes every check of `admitted`.

        Returns the place of the last argument that needs a gradient, or -1; and None if the call must take another way.
        """
        if not is_eager() or ENGINES.get("cpu") != CPU_ENGINE:
            return None
        last = -1
        for at in self.tensors:
            if (tensor := arguments[at]) is not None:
                if type(tensor) not in PLAIN_TYPES or not (tensor.is_cpu and is_ready(tensor)):
                    return None
                if tensor.requires_grad:
                    last = at
        for at in self.partitions:
            if arguments[at] is not None and arguments[at].plan is None:
                return None
        self.check(*arguments)
        return last if last < 0 or torch.is_grad_enabled() else -1

    def _route(self, arguments: Any) -> Any:
        if is_exported() or engine_name(arguments[0]) is None:
            return self._by_formula(*arguments)
        if torch.compiler.is_dynamo_compiling():
            return self._by_formula(*arguments) if is_transformed() else self.operator(*self._flatten(arguments))
        arguments = list(arguments)
        for at in self.tensors:
            if arguments[at] is not None:  # The backward pass of `vjp` gets these.
                arguments[at] = without_ended_transforms(arguments[at])
        if not is_transformed():
            return self.run_untransformed(arguments)
        results = self.batched and run_transformed(self, list(arguments))
        return self._by_formula(*arguments) if results is None else results

    def run_untransformed(self, arguments: Any) -> Any:
        if is_recorded():
            return self.operator(*self._flatten(arguments))
        for at in self.tensors:
            tensor = arguments[at]
            if tensor is not None:
                if type(tensor) not in PLAIN_TYPES:
                    return self.operator(*self._flatten(arguments))
                if is_vectorised_gradient(tensor):
                    return self._by_formula(*arguments)
        for at in self.partitions:
            groups = arguments[at]
            if groups is not None and type(groups.ptr if groups.index is None else groups.index) not in PLAIN_TYPES:
                return self.operator(*self._flatten(arguments))
        return self._run(self._launch, arguments)

    def admitted(self, arguments: Any) -> list[Any]:
        """Returns the arguments as an engine may see them: dense memory on one device, of shapes that agree."""
        arguments, first = list(arguments), arguments[0]
        on_cpu = first.is_cpu
        for at in self.tensors:
            if (tensor := arguments[at]) is not None:
                if not (on_cpu and tensor.is_cpu):
                    _check_device(tensor, self.names[at], first)
                arguments[at] = admit(tensor, self.names[at])
        for at in self.partitions:
            groups = arguments[at]
            if groups is not None and not (on_cpu and groups.plan):  # A plan holds what was admitted before.
                form = "ptr" if groups.index is None else "index"
                _check_device(getattr(groups, form), groups.name, first)
                setattr(groups, form, admit(getattr(groups, form), groups.name))
                if groups.sort:
                    groups.sort = tuple(admit(each, groups.name) for each in groups.sort)
        self.check(*arguments)
        return arguments

    def _launch(self, *arguments: Any) -> Any:
        return self.kernel(engine_of(arguments[0]), *self.admitted(arguments))

    def _by_formula(self, *arguments: Any) -> Any:
        for at in self.tensors:
            if arguments[at] is not None:
                check_memory(arguments[at], self.names[at])
        return self.formula(*arguments)

    def last_with_gradient(self, arguments: Any) -> int:
        last = -1
        if torch.is_grad_enabled():
            for at in self.tensors:
                if arguments[at] is not None and arguments[at].requires_grad:
                    last = at
        return last

    def _run(self, kernel: Callable[..., Any], arguments: Any) -> Any:
        last = self.last_with_gradient(arguments)
        if last < 0:
            return kernel(*arguments)
        return self.apply(*arguments, kernel) if last < self.differentiable else self._by_formula(*arguments)

    def _compute(self, *flat: Any) -> Any:
        return (self._launch if engine_name(flat[0]) else self._by_formula)(*self._unflatten(flat))

    def _differentiate(self, *flat: Any) -> Any:
        arguments = self._unflatten(flat)
        if is_transformed() or is_exported() or engine_name(flat[0]) is None:
            return self._by_formula(*arguments)
        needs_gradient = self.last_with_gradient(arguments) >= 0
        if not needs_gradient and is_eager() and all(type(x) in PLAIN_TYPES for x in flat if isinstance(x, Tensor)):
            return self._launch(*arguments)  # Compiled code gets here, and is spared a second dispatch.
        if needs_gradient and not torch.compiler.is_compiling():
            for groups in filter(None, (arguments[at] for at in self.partitions)):
                # The backward pass trusts what it once checked, and the caller may change an index in place.
                groups.index, groups.ptr = (x if x is None else x.clone() for x in (groups.index, groups.ptr))
        return self._run(self._below_autograd, arguments)

    def _below_autograd(self, *arguments: Any) -> Any:
        with below_autograd():
            return self.operator(*self._flatten(arguments))

    def _flatten(self, arguments: Any) -> list[Any]:
        flat: list[Any] = []
        for kind, value in zip(self.types, arguments, strict=True):
            if kind != "Groups":
                flat.extend(value[:_FIELDS] if kind == "LossOptions" else [value])
            elif value is None:
                flat.extend([None, None, 0, 0, ""])
            else:
                flat.extend([value.index, value.ptr, value.size, value.length, value.name])
        if "LossOptions" in self.types:
            flat.append(arguments[self.types.index("LossOptions")].focal_gamma)
        for at in self.partitions:
            flat.extend(self._sort_at(at, arguments) or [None] * len(_SORT))
        return flat

    def _sort_at(self, at: int, arguments: Any) -> tuple[Tensor, ...]:
        groups = arguments[at]
        if groups is None:
            return ()
        # The backward pass gets its partitions from this call, and may walk any of them.
        if torch.compiler.is_dynamo_compiling() and (at in self.folded or self.last_with_gradient(arguments) >= 0):
            return sort_of(groups)
        return groups.sort

    def _unflatten(self, flat: Any) -> list[Any]:
        """Returns the checked arguments of an operator's call."""
        values = iter(flat)
        arguments: list[Any] = []
        for kind in self.types:
            if kind not in _SPELLED_OUT:
                arguments.append(next(values, None))  # The dispatcher drops trailing defaults.
                continue
            fields = [*islice(values, _FIELDS)]
            if kind == "LossOptions":
                arguments.append(LossOptions(*fields))
            else:
                arguments.append(None if fields[0] is None and fields[1] is None else Unmeasured(*fields))
        if "LossOptions" in self.types:
            at = self.types.index("LossOptions")
            arguments[at] = arguments[at]._replace(focal_gamma=next(values, 0.0))
        self.check(*arguments)
        for at in self.partitions:
            sort = [next(values, None) for _ in _SORT]
            if (groups := arguments[at]) is not None:  # Its sizes are settled now.
                arguments[at] = Partition(groups.index, groups.ptr, groups.size, groups.length, groups.name)
                if all(each is not None for each in sort):
                    arguments[at].sort = tuple(sort)
        return arguments


def saved_arguments(ctx: Any) -> tuple[Any, ...]:
    return *ctx.saved_tensors, *ctx.options


def gradients_by_formula(
    formula: Callable[..., Tensor], arguments: Sequence[Any], needs: Sequence[bool], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """Returns a gradient for each of the first arguments that `needs` one."""

    def of_needed(*inputs: Tensor) -> Tensor:
        given = iter(inputs)
        return formula(*[next(given) if is_needed else x for x, is_needed in zip_longest(arguments, needs)])

    gradients = iter(torch.func.vjp(of_needed, *compress(arguments, needs))[1](grad))
    return tuple(next(gradients) if is_needed else None for is_needed in needs)


def _check_device(x: Tensor, name: str, first: Tensor) -> None:
    if x.device != first.device:
        raise ValueError(f"{name} is on {x.device}, but the data is on {first.device}. Move both to one device.")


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

    return single_level_function(name.title().replace("_", ""), forward, backward)
