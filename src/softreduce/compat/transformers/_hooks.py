"""The hooks that make a head return `DeferredLogits`, within a fused call only.

The head itself still runs, on no tokens, so FSDP2 and accelerate see the calls that they expect.
"""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..._backends.torch import private
from ._compilation import traced
from ._head import Head
from ._logits import DeferredLogits, Form, Projection, Step


class Call:
    """One fused call of a model."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.projections: list[Projection] = []
        self.pending: Projection | None = None  # Set while the head runs.

    def obstacle(self) -> str | None:
        """Returns the reason why the finished call held its logits, if it did."""
        if not self.projections:
            return "its head did not run on plain tensors, or ran in code that was compiled before fusing"
        if any(each.results or not each.has_fused_loss for each in self.projections):
            return "it changes its logits by more than a bias, a scale and a softcap, or reads them outside its loss"
        return None


class _ThisThread(threading.local):
    call: Call | None = None


this_thread = _ThisThread()
_attaching = threading.Lock()  # Two threads may meet a new head at once.


def attach_hooks(head: Head) -> None:
    """Adds the hooks unless they are in place. A resize makes a new head, and FSDP2 appends a hook of its own."""
    with _attaching:
        if _withhold_tokens not in private.forward_pre_hooks(head.linear).values():
            head.linear.register_forward_pre_hook(_withhold_tokens)
            head.linear.register_forward_hook(_skip_weight_gradient, prepend=True)
        hooks = private.forward_hooks(head.outer)
        keys = [key for key, hook in list(hooks.items()) if hook is _defer]
        if keys:
            hooks.move_to_end(keys[0])
        else:
            head.outer.register_forward_hook(_defer)


def detach_hooks(model: Module) -> None:
    for module in model.modules():  # PEFT copies a head, hooks and all.
        for hooks in (private.forward_pre_hooks(module), private.forward_hooks(module)):
            for key, hook in list(hooks.items()):
                if hook in (_withhold_tokens, _skip_weight_gradient, _defer):
                    del hooks[key]


@traced
def _withhold_tokens(linear: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
    """Keeps the operands of the head for the loss, and gives the head no tokens."""
    call = this_thread.call
    if call is None or call.head.linear is not linear or len(inputs) != 1:
        return None
    hidden, weight, bias = _operands(linear, inputs[0])
    # A DTensor or a quantised weight has rules of its own for the product.
    if any(type(each) not in (Tensor, Parameter) or each.is_meta for each in (hidden, weight)) or hidden.ndim < 2:
        return None
    if call.head.is_fsdp_unit:  # FSDP2 may free the gathered parameters before the model reaches its loss.
        weight, bias = weight.clone(), None if bias is None else bias.clone()
    call.pending = Projection(hidden, weight, bias)
    return (inputs[0][..., :0, :].detach(),)


def _operands(linear: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the hidden states, weight and bias as the product would see them, after any move by accelerate."""
    hook = getattr(linear, "_hf_hook", None)
    if hook is None:
        return hidden, linear.weight, linear.bias
    (hidden,), _ = hook.pre_forward(linear, hidden)
    operands = hidden, linear.weight, linear.bias
    hook.post_forward(linear, None)
    return operands


@traced
def _skip_weight_gradient(linear: Module, inputs: Any, empty: Tensor) -> Tensor | None:
    """Derives the empty result from the hidden states alone: the weight's gradient would be a matrix of zeros."""
    call = this_thread.call
    if call is None or call.pending is None or call.head.linear is not linear:
        return None
    if not (call.head.is_fsdp_unit and call.pending.hidden.requires_grad):
        return None
    return empty.detach() + call.pending.hidden[..., :0, :1].to(empty)


@traced
def _defer(outer: Module, inputs: Any, empty: Tensor) -> DeferredLogits | None:
    call = this_thread.call
    if call is None or call.pending is None or call.head.outer is not outer:
        return None
    projection, call.pending = call.pending, None
    call.projections.append(projection)
    if call.head.is_fsdp_unit:  # Its backward pass starts from a hook on the result, so the loss must depend on that.
        projection.hidden = projection.hidden + empty.sum()
    projection.steps.append(Step(0, "to", (empty.device, empty.dtype), {}))  # As the other hooks may have cast it.
    shape = torch.Size([*projection.hidden.shape[:-1], empty.shape[-1]])
    return DeferredLogits(projection, Form(shape, empty.dtype, empty.device))
