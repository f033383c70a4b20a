"""The edition of the kernels: a digest of everything but a kernel's own description that can shape its machine code."""

import hashlib
import importlib.machinery
import marshal
import os
import pkgutil
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

# The engine, and the modules of the package that it imports. A folder counts with all that lies below it.
SHAPING_MODULES = ("_cpu", "_engine", "_errors", "_program", "_shapes", "_shelter", "_types")

_PACKAGE = __name__.partition("._cpu.")[0]
_THIS_MODULE = __name__.removeprefix(f"{_PACKAGE}.")


def edition_of(toolchain: tuple[Any, ...]) -> str | None:
    """Returns the edition for the compilers and the CPU that `toolchain` names, or None if our code cannot be read.

    Call it during the import: the files may be replaced later, while the process goes on with the old code.
    """
    on_disk = os.path.isfile(__file__) and not getattr(sys, "frozen", False)
    read = _files_in if on_disk else _modules_in
    try:
        code = dict(each for folder in sys.modules[_PACKAGE].__path__ for each in read(folder, prefix=""))
    except (OSError, ImportError, AttributeError, ValueError):
        return None
    if not {*SHAPING_MODULES} <= {name.partition(".")[0] for name in code} or _THIS_MODULE not in code:
        return None  # This importer hides modules, so a change to them would go unseen.
    digest = hashlib.sha256(repr((_interpreter(), toolchain)).encode())
    for name in sorted(code):
        digest.update(repr((name, len(code[name]))).encode() + code[name])
    return digest.hexdigest()[:16]


def _interpreter() -> tuple[Any, ...]:
    """Kernels call Python's C functions, and in a frozen app our code is known only by its bytecode."""
    abi = (importlib.machinery.EXTENSION_SUFFIXES, getattr(sys, "abiflags", ""))
    return (sys.implementation.name, sys.hexversion, abi, sys.flags.optimize)


def _files_in(folder: str, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the file of each shaping module. Compiled files count where they stand in for sources."""
    entries = set(os.listdir(folder))
    for entry in entries:
        name, suffix = os.path.splitext(entry)
        if not (name.isidentifier() if prefix else name in SHAPING_MODULES) or name == "__pycache__":
            continue
        path = os.path.join(folder, entry)
        if suffix == ".py" or (suffix == ".pyc" and f"{name}.py" not in entries):
            with open(path, "rb") as file:
                yield prefix + name, file.read()
        elif not suffix and os.path.isdir(path):
            yield from _files_in(path, prefix=f"{prefix}{name}.")


def _modules_in(folder: str, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the bytecode of each shaping module, in a frozen app or an archive."""
    for module in pkgutil.iter_modules([folder]):
        if prefix or module.name in SHAPING_MODULES:
            name = prefix + module.name
            spec: Any = module.module_finder.find_spec(f"{_PACKAGE}.{name}", None)
            # Later versions of the format depend on reference counts.
            yield name, marshal.dumps(_marshallable(spec.loader.get_code(spec.name)), 2)
            for subfolder in spec.submodule_search_locations or ():
                yield from _modules_in(subfolder, prefix=f"{name}.")


def _marshallable(constant: object) -> Any:
    """Drops paths, since an app in one file is unpacked into another folder at each start, and spells out slices."""
    if isinstance(constant, CodeType):
        return constant.replace(co_filename="", co_consts=tuple(map(_marshallable, constant.co_consts)))
    if isinstance(constant, tuple):
        return tuple(map(_marshallable, constant))
    return repr(constant) if isinstance(constant, slice) else constant
