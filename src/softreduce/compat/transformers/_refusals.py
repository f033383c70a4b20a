"""Decides whether a model can be fused, by its structure and by a trial on a few tokens."""

from typing import Any

import torch

from ..._backends.torch import private
from ._call import run_deferred
from ._head import head_of, obstacle_in_head
from ._hooks import attach_hooks
from ._rollback import rolled_back
from ._wrappers import is_pretrained_model

_TRIAL_TOKENS = 4
_TF32_EPSILON = 2**-10  # A GPU may multiply float32 matrices no more precisely than this.


def reason_to_refuse(model: Any, wrappers: list[Any]) -> str | None:
    if not is_pretrained_model(model):
        return "it is neither a Hugging Face model nor a known wrapper of one"
    if reason := obstacle_in_head(model):
        return reason
    if getattr(model.loss_function, "__name__", None) not in ("ForCausalLMLoss", "ForMaskedLMLoss"):
        return "its loss is not that of a language model"
    if any(
        config.peft_type == "CPT" for wrapper in wrappers for config in getattr(wrapper, "peft_config", {}).values()
    ):
        return "PEFT's context-aware prompt tuning computes its own loss from the logits"
    return _failure_of_trial(model) if _can_run_alone(model) else None


def _can_run_alone(model: Any) -> bool:
    """A sharded model would wait for the other ranks and fix FSDP's root too early, and a meta one has no values."""
    if any(hasattr(module, "reshard") or hasattr(module, private.FSDP_MARK) for module in model.modules()):
        return False
    return not any(each.is_meta or hasattr(each, "device_mesh") for each in model.parameters())


def _failure_of_trial(model: Any) -> str | None:
    """Trains the stock and the fused model on the same tokens, and compares their losses."""
    try:
        embedding = model.get_input_embeddings().weight
        tokens = torch.arange(1, _TRIAL_TOKENS + 1, device=embedding.device).unsqueeze(0) % len(embedding)
        inputs = {"input_ids": tokens, "labels": tokens, "return_dict": True}
        with rolled_back(model):
            stock = model.train().forward(**inputs)
        with rolled_back(model):
            attach_hooks(head_of(model))
            fused, call = run_deferred(model, model.train().forward, (), inputs)
    except Exception as error:
        return f"a trial call with input_ids and labels raised {error!r}"
    if reason := call.obstacle():
        return reason
    # The stock model rounds its logits to the precision of the product, and the fused one may not.
    projection = call.projections[0]
    dtype = projection.autocast_dtype if projection.autocast_enabled else projection.weight.dtype
    tolerance = 2 * max(torch.finfo(dtype).eps, _TF32_EPSILON) * (stock.logits.abs().max() + stock.loss.abs())
    if (fused.loss - stock.loss).abs() > tolerance or fused.loss.isnan() != stock.loss.isnan():
        return f"in a trial its fused loss was {fused.loss:.6g}, and its stock loss was {stock.loss:.6g}"
    return None
