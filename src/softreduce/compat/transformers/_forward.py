"""Puts a fused `forward` on a model, in a way that survives copies, replicas and accelerate's wrappers."""

from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any

from ..._backends.torch import private
from ._call import call_model
from ._head import head_of
from ._hooks import attach_hooks, detach_hooks

# accelerate keeps the method that it wraps under a second name, and may put it back later.
_UNDER_DEVICE_HOOK = "_old_forward"
_UNDER_MIXED_PRECISION = "_original_forward"


def run_fused(model: Any, replaced: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
    """`replaced` is the `forward` that the model had as an attribute, or None for the method of its class."""
    # `torch.compile` traces a `partial`, but not the making of a method.
    return call_model(model, partial(type(model).forward, model) if replaced is None else replaced, args, kwargs)


class FusedForward(partial[Any]):
    """`run_fused` with its first two arguments. It acts as a bound method, but can be pickled with its model.

    It is a `partial` because accelerate knows how to bind one to the shallow copy that it compiles region by region.
    """

    @property
    def __wrapped__(self) -> Any:
        """Also gives `inspect` the signature, which `Trainer` and `generate` read."""
        model, replaced = self.args
        return MethodType(type(model).forward, model) if replaced is None else replaced

    @property
    def __self__(self) -> Any:
        """Before 1.16, accelerate binds only methods to that copy."""
        return self.args[0]

    @property
    def __func__(self) -> Callable[..., Any]:
        """accelerate wraps this and binds it again, so that a copy of the model runs its own weights."""
        stock = self.__wrapped__.__func__

        @wraps(stock)
        def forward(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            return call_model(model, partial(stock, model), args, kwargs)

        return forward

    def __eq__(self, other: object) -> bool:
        """To unwrap a model, accelerate follows `__wrapped__` until it meets an equal of the method that it kept."""
        stock = self.__wrapped__
        return other is self or other is stock or other is getattr(stock, "__func__", stock)

    __hash__ = object.__hash__


def is_fused(model: Any) -> bool:
    return "_softreduce_warned" in getattr(model, "__dict__", {})


def install(model: Any) -> None:
    attributes = vars(model)
    name = _UNDER_DEVICE_HOOK if _UNDER_DEVICE_HOOK in attributes else "forward"
    attributes[name] = _fused(model, getattr(model, name))
    if _UNDER_MIXED_PRECISION in attributes:
        attributes[_UNDER_MIXED_PRECISION] = _fused(model, attributes[_UNDER_MIXED_PRECISION])
    attributes[private.REPLICATE] = partial(_replicate, model)
    attributes["_softreduce_warned"] = set()
    attach_hooks(head_of(model))


def _fused(model: Any, forward: Callable[..., Any]) -> FusedForward:
    return FusedForward(run_fused, model, None if forward == MethodType(type(model).forward, model) else forward)


def uninstall(model: Any) -> None:
    """Undoes `install`. A fused method that another library has wrapped stays, and passes every call through."""
    attributes = vars(model)
    for name in ("forward", _UNDER_DEVICE_HOOK, _UNDER_MIXED_PRECISION):
        fused = attributes.get(name)
        if isinstance(fused, FusedForward):
            attributes[name] = fused.__wrapped__
            if name == "forward" and fused.args[1] is None:
                del attributes[name]
    del attributes[private.REPLICATE], attributes["_softreduce_warned"]
    detach_hooks(model)


def _replicate(model: Any) -> Any:
    """`DataParallel` copies a model's attributes as they are, which leaves its methods bound to the original."""
    replica = getattr(type(model), private.REPLICATE)(model)

    def rebound(value: Any) -> Any:
        if value is model:
            return replica
        if isinstance(value, MethodType) and value.__self__ is model:
            return MethodType(value.__func__, replica)
        if isinstance(value, partial) and value.args and value.args[0] is model:
            return type(value)(value.func, *map(rebound, value.args), **value.keywords)
        return value

    vars(replica).update({name: rebound(value) for name, value in vars(replica).items()})
    return replica
