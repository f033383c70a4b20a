"""Finds a model's head, and tells whether it is a linear layer and nothing more."""

from functools import partial
from typing import Any, NamedTuple

from torch.nn import Linear, Module

from ..._backends.torch import private

# Hooks from these modules leave the values alone: they are this package's own, gather weights, or measure.
_HARMLESS_HOOKS = (
    f"{__package__}.",
    "torch.distributed.fsdp",
    private.MEMORY_TRACKERS,
    "torch.utils.module_tracker",
)


class Head(NamedTuple):
    """The module that the model calls, and the one that multiplies. They differ under PEFT's `modules_to_save`."""

    outer: Any
    linear: Any

    @property
    def is_fsdp_unit(self) -> bool:
        """Whether FSDP2 gathers the weight when the head is called, and may free it when the head returns."""
        return hasattr(type(self.outer), "reshard") or hasattr(type(self.linear), "reshard")


def head_of(model: Any) -> Head:
    outer = model.get_output_embeddings()
    outer = getattr(outer, private.COMPILED_MODULE, outer)  # It may have been compiled by itself.
    if not hasattr(outer, "modules_to_save"):
        return Head(outer, outer)
    active = outer.active_adapters
    if outer.disable_adapters or not active or any(name not in outer.modules_to_save for name in active):
        return Head(outer, outer.original_module)
    return Head(outer, outer.modules_to_save[active[0]])


def obstacle_in_head(model: Any) -> str | None:
    """Returns the reason why the head's result may not be deferred, if there is one."""
    head = head_of(model)
    if _class_before_fsdp(head.linear) is not Linear:
        kind = type(head.linear)
        return f"its head is {kind.__module__}.{kind.__name__}, and not a plain torch.nn.Linear"
    if not all(_has_stock_forward(module) for module in head):
        return "its head has a forward method that was replaced"
    hooks = [*private.global_hooks(), *private.hooks_of(head.outer), *private.hooks_of(head.linear)]
    if not all(str(getattr(hook, "__module__", None)).startswith(_HARMLESS_HOOKS) for hook in hooks):
        return "its head has hooks, which may read or change the logits"
    for parent in _path_to(head.outer, model)[1:-1]:
        if private.hooks_of(parent) or type(parent).__module__.startswith("torch.distributed"):
            return f"its head is inside a {type(parent).__name__} that is hooked, sharded or checkpointed by itself"
    return None


def _class_before_fsdp(module: Any) -> type:
    kind = type(module)
    return kind.__bases__[-1] if kind.__bases__[0].__module__.startswith("torch.distributed") else kind


def _has_stock_forward(module: Module) -> bool:
    """Whether the module runs its class's `forward`, inside nothing but accelerate's moves between devices."""
    forward: Any = module.forward
    if isinstance(forward, partial) and forward.func.__module__ == "accelerate.hooks":
        if not _only_moves_tensors(module._hf_hook):
            return False
        forward = module._old_forward
    return getattr(forward, "__func__", None) is type(module).forward and forward.__self__ is module


def _only_moves_tensors(hook: Any) -> bool:
    from accelerate.hooks import AlignDevicesHook, CpuOffload, ModelHook, SequentialHook

    if hook.no_grad:
        return False
    if type(hook) is SequentialHook:
        return all(_only_moves_tensors(each) for each in hook.hooks)
    return type(hook) in (AlignDevicesHook, CpuOffload, ModelHook)


def _path_to(target: Module, root: Module) -> list[Module]:
    """Returns the modules from `root` down to `target`, or none if it is not there."""
    if root is target:
        return [root]
    for child in reversed(list(root.children())):  # Heads come last, so this seldom enters the layers.
        if path := _path_to(target, child):
            return [root, *path]
    return []
