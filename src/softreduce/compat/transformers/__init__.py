"""Trains Hugging Face language models without ever holding their logits."""

from typing import TypeVar

from torch.nn import Module

from ._forward import install, is_fused, uninstall
from ._refusals import reason_to_refuse
from ._stored import _Fused
from ._wrappers import unwrap

__all__ = ["fuse", "unfuse"]

Model = TypeVar("Model", bound=Module)


def fuse(model: Model) -> Model:
    """Makes a training call with `labels=` compute its loss with `linear_cross_entropy`, and give None for `.logits`.

    Calls in eval mode or without labels, generation included, are untouched, and so is the `state_dict`. A training
    call that cannot be fused runs as it would in the stock model, and warns once.

    Args:
        model: A causal, masked or encoder-decoder language model, or a wrapper of one from PEFT, `torch.compile`, DDP
            or accelerate.

    Returns:
        `model`, which is changed in place.

    Raises:
        ValueError: The loss is not the cross-entropy of a linear head with a bias, a scale and a softcap. The model
            is left as it was.
    """
    *wrappers, inner = unwrap(model)
    if not is_fused(inner):
        if reason := reason_to_refuse(inner, wrappers):
            raise ValueError(f"{type(inner).__name__} cannot be fused: {reason}. Call linear_cross_entropy yourself.")
        install(inner)
    return model


def unfuse(model: Model) -> Model:
    """Undoes `fuse` in place, through the same wrappers, and returns `model`."""
    inner = unwrap(model)[-1]
    if is_fused(inner):
        uninstall(inner)
    return model
