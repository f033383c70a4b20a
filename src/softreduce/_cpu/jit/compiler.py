"""Turns what a `Builder` wrote into machine code, in this process or from the cache."""

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Callable

import llvmlite
import llvmlite.binding as llvm

from ..._shelter import hold_during_forks, sheltered
from . import target
from .builder import Builder, Value
from .cache import cached
from .edition import edition_of

_EDITION = edition_of((llvmlite.__version__, llvm.llvm_version_info, target.TRIPLE, target.NAME, target.FEATURES))

_addresses: dict[str, int] = {}

# A child forked while another library compiles would find llvmlite's lock held for ever. That lock has no public name,
# so a release that moves it loses this protection, and nothing else.
with contextlib.suppress(AttributeError):
    hold_during_forks(llvm.ffi.lib._lock._lock)


def load(description: str, write: Callable[[Builder], Value | None]) -> int:
    """Returns the address of the C function that `write` builds. The description must tell it from all others."""

    def build() -> bytes:
        code = Builder()
        return _compile(code.text(name, write(code)))

    def link() -> int:
        if name not in _addresses:  # Another thread, or an interrupted call, may have asked first.
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(cached(_EDITION, description, build)))
            engine.finalize_object()
            _addresses[name] = engine.get_function_address(name)
        return _addresses[name]

    name = "kernel_" + hashlib.sha256(description.encode()).hexdigest()[:32]
    return sheltered(link)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # It owns the code, which workers run until the process ends.
    return engine


_machine = functools.cache(target.machine)


def _compile(source: str) -> bytes:
    machine = _machine()
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = target.TRIPLE, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.slp_vectorization = options.loop_vectorization = options.loop_unrolling = False  # Vectors are explicit.
        pipeline = llvm.create_pass_builder(machine, options)
        pipeline.getModulePassManager().run(module, pipeline)
        return machine.emit_object(module)
