"""Loads the PyTorch backend on first use. Operators can be defined only once, so that must never stop halfway."""

import functools
from typing import TYPE_CHECKING

from .._shelter import sheltered

if TYPE_CHECKING:
    from torch import Tensor, dtype

    from .protocol import BackendOf

_OLDEST_TORCH = "2.5"


@functools.cache
def load_tensor_backend() -> "BackendOf[Tensor, dtype]":
    import torch  # On this thread, so that Ctrl-C can still end so long an import.

    if torch.__version__ < _OLDEST_TORCH:
        raise ImportError(
            f"softreduce needs PyTorch {_OLDEST_TORCH} or newer for tensors, but this is {torch.__version__}. "
            "Upgrade PyTorch, or pass NumPy arrays."
        )
    return sheltered(_import_backend)


def _import_backend() -> "BackendOf[Tensor, dtype]":
    import softreduce._backends.torch as backend

    return backend
