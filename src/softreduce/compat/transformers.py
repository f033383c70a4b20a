"""Trains Hugging Face causal language models without ever holding their logits."""

import inspect
import threading
from typing import Any

import torch
from torch import Tensor

from .._linear import linear_cross_entropy

_PROBES = (0.5, 3.0, 40.0, -400.0)  # Logits that tell a scale from a softcap.


class _Call(threading.local):
    """The call that this thread is in."""

    head: torch.nn.Module | None = None
    hidden: Tensor | None = None


_call = _Call()


def fuse(model: Any) -> Any:
    """Makes a call with `labels=` compute its loss with `linear_cross_entropy`, and give None for `.logits`.

    Calls without labels, generation included, are untouched, and so is the `state_dict`.

    Returns:
        The model, which is changed in place.

    Raises:
        ValueError: The loss is not the causal cross-entropy of a linear head with a scale and a softcap.
    """
    if not _wrapper(model):
        head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
        if not _is_linear(head):
            raise _refusal(model, f"its head is {type(head).__name__}, and not a plain torch.nn.Linear")
        if getattr(model.loss_function, "__name__", None) != "ForCausalLMLoss" or model.config.is_encoder_decoder:
            raise _refusal(model, "its loss is not the causal language-model loss")
        fused = _Fused(model, *_probe(model, head))
        model.forward, model.loss_function = fused, fused.loss
    return model


def unfuse(model: Any) -> Any:
    """Undoes `fuse` in place, and returns the model."""
    if wrapper := _wrapper(model):
        if vars(model).get("forward") is wrapper:
            _restore(model, "forward", wrapper.replaced["forward"])
        _restore(model, "_loss_function", wrapper.replaced["_loss_function"])
    return model


def _wrapper(model: Any) -> "_Fused | None":
    owner = getattr(vars(model).get("_loss_function"), "__self__", None)
    return owner if isinstance(owner, _Fused) else None


def _restore(model: Any, name: str, value: Any) -> None:
    del vars(model)[name]
    if value is not None:
        vars(model)[name] = value


def _is_linear(head: Any) -> bool:
    return (
        type(head) is torch.nn.Linear
        and "forward" not in vars(head)
        and not head._forward_hooks
        and all(hook is _withhold for hook in head._forward_pre_hooks.values())
    )


def _refusal(model: Any, reason: str) -> ValueError:
    return ValueError(f"{type(model).__name__} cannot be fused: {reason}. Call linear_cross_entropy yourself.")


def _withhold(head: torch.nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
    """Keeps the hidden states for the loss, and lets the head and all that follows it run on no tokens."""
    if _call.head is not head:
        return None
    _call.hidden = inputs[0]
    return (inputs[0][..., :0, :].detach(),)


class _Fused:
    """Stands in for the model's `forward`, which still runs, auxiliary losses and all."""

    def __init__(self, model: Any, scale: float, softcap: float | None) -> None:
        self.model, self.scale, self.softcap = model, scale, softcap
        self.stock_loss = model.loss_function
        self.replaced = {name: vars(model).get(name) for name in ("forward", "_loss_function")}

    @property
    def __wrapped__(self) -> Any:
        """Also gives `inspect` the signature, which `Trainer` and `generate` read."""
        return self.replaced["forward"] or type(self.model).forward.__get__(self.model)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward, head = self.__wrapped__, self.model.get_output_embeddings()
        named = inspect.signature(forward).bind_partial(*args).arguments | kwargs if len(args) > 1 else kwargs
        if named.get("labels") is None or not _is_linear(head) or _wrapper(self.model) is not self:
            return forward(*args, **kwargs)
        as_dict = kwargs.get("return_dict")
        as_dict = getattr(self.model.config, "return_dict", True) if as_dict is None else as_dict
        _call.head = head
        try:
            with head.register_forward_pre_hook(_withhold):
                output = forward(*args, **kwargs | {"return_dict": True})
        finally:
            _call.head = _call.hidden = None
        fields = {name: None if name == "logits" else value for name, value in output.items()}
        return type(output)(**fields) if as_dict else tuple(fields.values())

    def loss(self, logits: Tensor, labels: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        hidden, head = _call.hidden, _call.head
        if hidden is None or head is None:
            return self.stock_loss(logits, labels, *args, **kwargs)
        ignore_index, targets, items = (
            kwargs.get("ignore_index", -100),
            kwargs.get("shift_labels"),
            kwargs.get("num_items_in_batch"),
        )
        if targets is None:
            targets = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        loss = linear_cross_entropy(
            hidden,
            head.weight,
            targets.to(hidden.device).reshape(hidden.shape[:-1]),
            linear_bias=head.bias,
            ignore_index=ignore_index,
            reduction="mean" if items is None else "sum",
            temperature=1 / self.scale,
            softcap=self.softcap,
        ).float()
        return loss if items is None else loss / torch.as_tensor(items, device=loss.device)


def _probe(model: Any, head: Any) -> tuple[float, float | None]:
    """Returns the scale and softcap between the head and the loss, found by passing known logits through."""
    tokens = torch.ones((1, len(_PROBES)), dtype=torch.long, device=model.get_input_embeddings().weight.device)
    ramp = torch.linspace(0.5, 1, head.out_features, device=head.weight.device)
    probes = torch.tensor(_PROBES, device=ramp.device).view(1, -1, 1) * ramp
    seen: list[tuple[Tensor, Tensor]] = []

    def record(logits: Tensor, labels: Tensor, *_: Any, **__: Any) -> Tensor:
        seen.append((logits.float(), labels))
        return logits.new_zeros(())

    modes, replaced = {module: module.training for module in model.modules()}, vars(model).get("_loss_function")
    model.eval().loss_function = record
    try:
        with torch.no_grad(), head.register_forward_hook(lambda *_: probes.clone()):
            model(input_ids=tokens, labels=tokens)
    finally:
        _restore(model, "_loss_function", replaced)
        for module, training in modes.items():
            module.training = training
    if len(seen) != 1 or seen[0][0].shape != probes.shape or not torch.equal(seen[0][1], tokens):
        raise _refusal(model, "it does not hand its head's logits and the labels to its loss_function")
    logits = seen[0][0]
    config = model.config.get_text_config().to_dict()
    caps = [value for name, value in config.items() if "softcap" in name.replace("_", "") and value]
    for softcap in [None, *caps]:
        first = logits[0, 0, -1].double()
        scale = float(first if softcap is None else softcap * torch.atanh(first / softcap)) / _PROBES[0]
        expected = probes * scale if softcap is None else softcap * torch.tanh(probes * scale / softcap)
        if scale > 0 and torch.allclose(logits, expected, rtol=1e-5, atol=0):
            return (1.0 if abs(scale - 1) < 1e-6 else scale), softcap
    raise _refusal(model, "it changes its logits by more than a scale and a softcap")
