"""Stand-ins for the functions and layers of other libraries."""

import importlib
from types import ModuleType

from .._backends.loading import load_tensor_backend

load_tensor_backend()


def __getattr__(name: str) -> ModuleType:
    if name not in ("pyg", "torch_scatter", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
