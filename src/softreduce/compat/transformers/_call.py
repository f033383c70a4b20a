"""One call of a fused model: whether it is fused, and what it returns."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ._compilation import run_while_compiling, traced
from ._head import head_of, obstacle_in_head
from ._hooks import Call, attach_hooks, this_thread
from ._logits import DeferredLogits

_NO_LABELS = "it is trained without labels=, as Trainer does with label_smoothing_factor or compute_loss_func"


@traced
def call_model(model: Any, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns `forward(*args, **kwargs)`, with a fused loss and no logits if this is a training call with labels."""
    if not model.training or not hasattr(model, "_softreduce_warned"):
        return forward(*args, **kwargs)
    if this_thread.call is not None and this_thread.call.head.outer is head_of(model).outer:
        return forward(*args, **kwargs)  # A wrapper further out has begun the call.
    if not _has_labels(model, args, kwargs):
        if torch.is_grad_enabled():
            _warn_once(model, _NO_LABELS)
        return forward(*args, **kwargs)
    if not _prepare_head(model):
        return forward(*args, **kwargs)
    output, call = run_deferred(model, forward, args, kwargs)
    if reason := call.obstacle():
        _warn_once(model, reason)
    return _settled(output, keep_logits=reason is not None)


@traced
def run_deferred(
    model: Any, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Call]:
    call, enclosing = Call(head_of(model)), this_thread.call
    this_thread.call = call
    try:
        return forward(*args, **kwargs), call
    finally:
        this_thread.call = enclosing


def _has_labels(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if kwargs.get("labels") is not None:
        return True
    position = _position_of_labels(model) if len(args) > 1 else None
    return position is not None and position < len(args) and args[position] is not None


def _settled(output: Any, keep_logits: bool) -> Any:
    """Returns the model's output with None or a tensor in place of deferred logits."""

    def settle(value: Any) -> Any:
        if not isinstance(value, DeferredLogits):
            return value
        return value.tensor() if keep_logits else None

    if isinstance(output, dict):
        return type(output)(**{name: settle(value) for name, value in output.items()})
    if type(output) is tuple:
        return tuple([settle(value) for value in output])
    return settle(output)


@run_while_compiling
def _position_of_labels(model: Any) -> int | None:
    names = list(inspect.signature(type(model).forward).parameters)[1:]
    return names.index("labels") if "labels" in names else None


@run_while_compiling
def _prepare_head(model: Any) -> bool:
    """Returns whether the head can be deferred. It may have been replaced, wrapped or hooked since the last call."""
    if reason := obstacle_in_head(model):
        _warn_once(model, reason)
        return False
    attach_hooks(head_of(model))
    return True


@run_while_compiling
def _warn_once(model: Any, reason: str) -> None:
    if reason not in model._softreduce_warned:
        model._softreduce_warned.add(reason)
        warnings.warn(
            f"{type(model).__name__} was fused, but this call holds all the logits: {reason}. The results are the "
            "stock ones. Call unfuse(model) to silence this warning.",
            stacklevel=2,
        )
