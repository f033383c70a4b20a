"""Keeps `torch.func` and forward mode on the kernels, by answering each transform with the primitive's own rule.

Each function here removes the innermost transform, and calls the primitive again. It returns None if there is no rule,
and the formula then runs. An `autograd.Function` could do this too, at several times the cost of a small call.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..._types import Partition
from .private import Transform, innermost_transform, without_gradient_wrappers


class Primitive(Protocol):
    """What a transform needs of `operator.Primitive`."""

    names: list[str]
    tensors: list[int]
    partitions: list[int]
    differentiable: int
    apply: Callable[..., Any]
    tangent: Callable[..., Tensor | None] | None
    batched: Callable[..., Any] | None

    def __call__(self, *arguments: Any) -> Any: ...

    def run_untransformed(self, arguments: Any) -> Any: ...

    def last_with_gradient(self, arguments: Any) -> int: ...


def run_transformed(primitive: Primitive, arguments: list[Any]) -> Any:
    for at in primitive.partitions:
        if arguments[at] is not None and (plain := _plain(arguments[at])) is None:
            return None
        arguments[at] = arguments[at] and plain
    transform = innermost_transform()
    if transform is None:
        return _in_forward_mode(primitive, arguments)
    rule = {"Grad": _under_grad, "Jvp": _under_jvp, "Vmap": _under_vmap}.get(transform.kind)
    return rule and rule(primitive, arguments, transform)


def _plain(groups: Partition) -> Partition | None:
    """Returns the groups as a kernel can read them, or None if each item of a batch has its own."""
    if groups.unwrapped is None:
        given = groups.ptr if groups.index is None else groups.index
        if (ids := without_gradient_wrappers(given)) is None or ids is given:
            return None if ids is None else groups
        index, ptr = (None, ids) if groups.index is None else (ids, None)
        groups.unwrapped = Partition(index, ptr, groups.size, groups.length, groups.name)
    return groups.unwrapped


def _mapped(function: Callable[[Tensor], Any], primitive: Primitive, arguments: Sequence[Any]) -> list[Any]:
    mapped = list(arguments)
    for at in primitive.tensors:
        if mapped[at] is not None:
            mapped[at] = function(mapped[at])
    return mapped


def _each(function: Callable[[Tensor], Tensor], results: Any) -> Any:
    return tuple(map(function, results)) if type(results) is tuple else function(results)


def _under_grad(primitive: Primitive, arguments: list[Any], transform: Transform) -> Any:
    below = transform.below()  # It keeps the modes of this moment, which an `autograd.Function` switches off.

    def kernel(*arguments: Any) -> Any:
        return _each(transform.wrap, below(primitive, _mapped(transform.unwrap, primitive, arguments)))

    # What needs a gradient at an outer level must not get its history at this one.
    arguments = _mapped(lambda x: transform.lift(x) if x.requires_grad else x, primitive, arguments)
    last = primitive.last_with_gradient(arguments)
    if last < 0:
        return kernel(*arguments)
    return transform.record(primitive.apply, *arguments, kernel) if last < primitive.differentiable else None


def _under_jvp(primitive: Primitive, arguments: list[Any], transform: Transform) -> Any:
    def tangent_of(x: Tensor) -> Tensor | None:
        tangent = forward_ad.unpack_dual(x).tangent if transform.wraps(x) and x.is_floating_point() else None
        return None if tangent is None else transform.unwrap(tangent)

    tangents, primals = _mapped(tangent_of, primitive, arguments), _mapped(transform.unwrap, primitive, arguments)
    found = transform.below()(_with_tangent, [primitive, primals, tangents])
    return found and _as_dual(_each(transform.wrap, found[0]), None if found[1] is None else transform.wrap(found[1]))


def _in_forward_mode(primitive: Primitive, arguments: list[Any]) -> Any:
    tangents = _mapped(lambda x: forward_ad.unpack_dual(x).tangent, primitive, arguments)
    if all(tangents[at] is None for at in primitive.tensors):
        return primitive.run_untransformed(arguments)
    if primitive.last_with_gradient(arguments) >= 0:  # A backward pass would need the tangents of what it saved.
        return None
    found = _with_tangent(
        primitive, _mapped(lambda x: forward_ad.unpack_dual(x).primal, primitive, arguments), tangents
    )
    return found and _as_dual(*found)


def _with_tangent(primitive: Primitive, primals: list[Any], tangents: list[Any]) -> tuple[Any, Tensor | None] | None:
    last = max((at for at in primitive.tensors if tangents[at] is not None), default=-1)
    if last < 0:
        return primitive(*primals), None
    if primitive.tangent is None or last >= primitive.differentiable:
        return None
    results = primitive(*primals)
    tangent = primitive.tangent(primals, results, *tangents[: primitive.differentiable])
    return None if tangent is None else (results, tangent)


def _as_dual(results: Any, tangent: Tensor | None) -> Any:
    if tangent is None:
        return results
    first = results[0] if type(results) is tuple else results
    dual = forward_ad.make_dual(first, tangent if tangent.dtype is first.dtype else tangent.to(first.dtype))
    return (dual, *results[1:]) if type(results) is tuple else dual


def _under_vmap(primitive: Primitive, arguments: list[Any], transform: Transform) -> Any:
    unbatched, batched = list(arguments), set()
    for at in primitive.tensors:
        if arguments[at] is not None:
            unbatched[at], axis = transform.unbatch(arguments[at])
            if axis is not None:
                batched.add((at, axis))

    def run() -> Any:
        for at, axis in batched:
            unbatched[at] = unbatched[at].movedim(axis, 0) if axis else unbatched[at]
        assert primitive.batched is not None
        return primitive.batched(primitive, unbatched, {at for at, _ in batched}, transform.batch_size)

    if not batched:
        return transform.below()(primitive, arguments)
    results = transform.below()(run, [])
    return None if results is None else _each(transform.batch, results)


def with_batch_axis(primitive: Primitive, arguments: list[Any], batched: set[int], size: int) -> list[Any]:
    """Gives all tensors the first axis of those in `batched`."""
    for at in primitive.tensors:
        if at not in batched and arguments[at] is not None:
            arguments[at] = torch.broadcast_to(arguments[at], (size, *arguments[at].shape))
    return arguments


def on_a_new_axis(primitive: Primitive, arguments: list[Any], batched: set[int], size: int) -> Any:
    """The rule for `vmap` where all tensors share the axes before `axis`."""
    if "axis" not in primitive.names:
        return None
    arguments[primitive.names.index("axis")] += 1
    return primitive(*with_batch_axis(primitive, arguments, batched, size))
