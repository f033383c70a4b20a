"""Finds the Hugging Face model inside the wrappers of other libraries."""

from typing import Any

_NAMES_OF_THE_WRAPPED = (
    "_orig_mod",  # torch.compile
    "module",  # DataParallel and DistributedDataParallel
    "base_model",  # A PEFT model
    "model",  # A PEFT tuner
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
)


def is_pretrained_model(module: Any) -> bool:
    # Wrappers pass attributes through to the model, so only the class tells them apart.
    return hasattr(type(module), "get_output_embeddings") and hasattr(type(module), "loss_function")


def unwrap(module: Any) -> list[Any]:
    """Returns `module` and each module that it wraps in turn, down to the model."""
    if not is_pretrained_model(module):
        children = getattr(module, "_modules", {})
        for name in _NAMES_OF_THE_WRAPPED:
            if name in children:
                return [module, *unwrap(children[name])]
    return [module]
