"""Machine code on disk, so that a kernel is compiled once per machine.

Numba's own cache misses edits to helpers, raises where nothing is writable, and takes half a second to load.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import llvmlite
import numba

from . import target

_SOURCES = sorted((file for file in resources.files(__package__).iterdir() if file.is_file()), key=lambda f: f.name)
_TOOLCHAIN = (numba.__version__, llvmlite.__version__, target.llvm.get_process_triple(), target.NAME, target.FEATURES)
_EDITION = hashlib.sha256(repr(_TOOLCHAIN).encode() + b"".join(file.read_bytes() for file in _SOURCES)).hexdigest()


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(os.environ.get("SOFTREDUCE_CACHE_DIR") or Path(caches, "softreduce"), _EDITION[:16])


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """Returns what `build` returned for this description, these sources and this CPU."""
    name = hashlib.sha256(description.encode()).hexdigest()[:32]
    # `Path.home` raises RuntimeError for a user with no home.
    with contextlib.suppress(OSError, RuntimeError):
        stored = (_folder() / name).read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = build()
    with contextlib.suppress(OSError, RuntimeError):
        _folder().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.chmod(file.name, 0o644)
        os.replace(file.name, _folder() / name)
    return code
