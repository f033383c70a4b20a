"""Finds the Hugging Face model inside the wrappers of other libraries."""

from typing import Any

from ..._backends.torch import private

_NAMES_OF_THE_WRAPPED = (
    private.COMPILED_MODULE,
    "module",  # DataParallel and DistributedDataParallel
    "base_model",  # A PEFT model
    "model",  # A PEFT tuner
    *private.WRAPPED_MODULES,
)


def is_pretrained_model(module: Any) -> bool:
    # Wrappers pass attributes through to the model, so only the class tells them apart.
    return hasattr(type(module), "get_output_embeddings") and hasattr(type(module), "loss_function")


def unwrap(module: Any) -> list[Any]:
    """Returns `module` and each module that it wraps in turn, down to the model."""
    if not is_pretrained_model(module):
        children = private.children_of(module)
        for name in _NAMES_OF_THE_WRAPPED:
            if name in children:
                return [module, *unwrap(children[name])]
    return [module]
