"""Machine code on disk, so that a kernel is compiled once per machine.

Each edition has a folder, with one file for each kernel: a checksum, and then the code. Files appear by an atomic
rename and are read whole, so any process may add or remove one at any time. A cache that fails costs only time.
"""

import contextlib
import functools
import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

_CHECKSUM_BYTES = 32
_DAY = 24 * 3600
_STALE_EDITION_SECONDS = 30 * _DAY
_ABANDONED_WRITE_SECONDS = _DAY

_EDITION_NAME = re.compile(r"[0-9a-f]{16}")
_KERNEL_NAME = re.compile(r"[0-9a-f]{32}")
_UNFINISHED_NAME = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{16}\.softreduce-part")


def cached(edition: str | None, description: str, build: Callable[[], bytes]) -> bytes:
    """Returns what `build` returned for this edition and description. With no edition, it always builds."""
    root = _root()
    if edition is None or root is None:
        return build()
    file = root / edition / hashlib.sha256(description.encode()).hexdigest()[:32]
    code = _read(file)
    if code is None:
        code = build()
        _tidy(root, in_use=edition)
        with contextlib.suppress(OSError):
            _write(file, code)
    with contextlib.suppress(OSError):
        os.utime(file.parent)  # Tells other editions that this one is still in use.
    return code


def _root() -> Path | None:
    if chosen := os.environ.get("SOFTREDUCE_CACHE_DIR"):
        return Path(chosen)
    try:
        caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    except RuntimeError:  # This user has no home.
        return None
    return Path(caches, "softreduce")


def _read(file: Path) -> bytes | None:
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == hashlib.sha256(code).digest() else None


def _write(file: Path, code: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(f"{file.name}.{os.urandom(8).hex()}.softreduce-part")
    try:
        unfinished.touch(mode=0o644, exist_ok=False)
        unfinished.write_bytes(hashlib.sha256(code).digest() + code)
        os.replace(unfinished, file)
    finally:
        unfinished.unlink(missing_ok=True)


@functools.cache  # Once in a process is enough.
def _tidy(root: Path, in_use: str) -> None:
    """Removes stale editions, and what killed processes left half written. The user may keep other things here."""
    for folder in _entries(root):
        with contextlib.suppress(OSError):
            if _EDITION_NAME.fullmatch(folder.name) and not folder.is_symlink():
                is_stale = folder.name != in_use and _age(folder) > _STALE_EDITION_SECONDS
                litter = [file for file in _entries(folder) if _is_litter(file, in_stale_edition=is_stale)]
                for file in litter:
                    file.unlink(missing_ok=True)
                if is_stale and litter:
                    folder.rmdir()  # This fails, as it should, if anything else is left.


def _is_litter(file: Path, in_stale_edition: bool) -> bool:
    if _UNFINISHED_NAME.fullmatch(file.name):
        return _age(file) > _ABANDONED_WRITE_SECONDS
    if not (in_stale_edition and _KERNEL_NAME.fullmatch(file.name)):
        return False
    # Other programs name files by a digest too. Only the checksum shows that this one is ours.
    return file.is_file() and not file.is_symlink() and _read(file) is not None


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
