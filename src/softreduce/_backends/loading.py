"""Loads the PyTorch backend on first use. Operators can be defined only once, so that must never stop halfway."""

import functools
from typing import TYPE_CHECKING

from .._shelter import sheltered

if TYPE_CHECKING:
    from torch import Tensor, dtype

    from .protocol import BackendOf


@functools.cache
def load_tensor_backend() -> "BackendOf[Tensor, dtype]":
    import torch  # noqa: F401  (On this thread, so that Ctrl-C can still end so long an import.)

    return sheltered(_import_backend)


def _import_backend() -> "BackendOf[Tensor, dtype]":
    import softreduce._backends.torch as backend

    return backend
