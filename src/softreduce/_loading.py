"""Loads the PyTorch backend on first use. Operators can be defined only once, so that must never stop halfway."""

from ._shelter import sheltered

_is_loaded = False


def load_tensor_backend() -> None:
    if not _is_loaded:
        import torch  # noqa: F401  (On this thread, so that Ctrl-C can still end so long an import.)

        sheltered(_import_backend)


def _import_backend() -> None:
    global _is_loaded
    import softreduce._backends.torch  # noqa: F401

    _is_loaded = True
