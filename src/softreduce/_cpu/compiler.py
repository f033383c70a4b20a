"""Turns Python functions into machine code with Numba, specialised by settings."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from .._shelter import hold_during_forks, sheltered
from . import target
from .cache import cached
from .edition import edition_of
from .lowering import Lowered, linked

Function = TypeVar("Function", bound=Callable[..., Any])

_EDITION = edition_of((numba.__version__, llvmlite.__version__, llvm.llvm_version_info, target.IDENTITY))

_dispatchers: dict[Any, Lowered] = {}
_addresses: dict[str, int] = {}

# The user's own Numba code takes these locks too, and a child forked meanwhile would find them held for ever.
for _guard in (global_compiler_lock, getattr(llvm.ffi.lib, "_lock", None)):
    if hasattr(_lock := getattr(_guard, "_lock", None), "_is_owned"):
        hold_during_forks(_lock)


class _Setting(str):
    pass


def setting(name: str) -> Any:
    """Returns a global that stands for a compile-time value, which `Kernel.bind` supplies under `name`."""
    return _Setting(name)


def jitted(function: Function) -> Function:
    """Marks a function that kernels call. It may use settings, and branches on them are dropped before typing."""
    function.is_jitted = True  # type: ignore[attr-defined]
    return function


def load_tasks(body: Any, settings: Mapping[str, Any], arguments: tuple[types.Type, ...]) -> int:
    """Returns the address of `entry(frame, first, last)`, which calls `body(task, *arguments)` for a range of tasks.

    The frame holds the arguments, flattened, in 8 bytes each.
    """
    return _load(body, settings, arguments, True)


def load_function(body: Any, arguments: tuple[types.Type, ...]) -> int:
    """Returns the address of `body` as a C function of a pointer and up to two integers."""
    return _load(body, {}, arguments, False)


def _load(body: Any, settings: Mapping[str, Any], arguments: tuple[types.Type, ...], per_task: bool) -> int:
    description = repr([_describe(body), [(name, _describe(settings[name])) for name in sorted(settings)], arguments])

    def build() -> bytes:
        return _compile(_specialise(body, settings), arguments, per_task)

    def load() -> int:
        if description not in _addresses:  # Another thread, or an interrupted call, may have asked first.
            _addresses[description] = _link(cached(_EDITION, description, build))
        return _addresses[description]

    return sheltered(load)


def _link(code: bytes) -> int:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address("entry")
    engine.detach()  # It owns the code, which workers may run until the process ends.
    return address


def _describe(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}" if isinstance(value, FunctionType) else repr(value)


def _specialise(value: Any, settings: Mapping[str, Any]) -> Any:
    """Returns a setting's value, or a copy of a jitted function whose globals are specialised in turn."""
    if isinstance(value, _Setting):
        value = settings[value]
    if not getattr(value, "is_jitted", False):
        return value
    scope = value.__globals__
    names = [name for name in value.__code__.co_names if name in scope]
    bound = {name: _specialise(scope[name], settings) for name in names}
    key = (value, *[(type(each), each) for name, each in bound.items() if each is not scope[name]])
    if key not in _dispatchers:
        copy = FunctionType(value.__code__, scope | bound, value.__name__, value.__defaults__)
        _dispatchers[key] = Lowered(copy)
    return _dispatchers[key]


def _compile(body: Lowered, arguments: tuple[types.Type, ...], per_task: bool) -> bytes:
    signature = (types.int64, *arguments) if per_task else arguments
    body.compile(signature)
    result = body.overloads[signature]
    context, descriptor = result.target_context, result.fndesc

    source = ir.Module()
    byte_pointer, word = cgutils.voidptr_t, ir.IntType(64)
    entry = ir.Function(source, ir.FunctionType(word, [byte_pointer, word, word]), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())
    callee = context.declare_function(source, descriptor)

    def call(values: list[ir.Value]) -> ir.Value:
        return context.call_conv.call_function(builder, callee, descriptor.restype, signature, values)[1]

    frame, first, last = entry.args
    if per_task:
        layout = context.get_value_type(types.Tuple(arguments))
        values = cgutils.unpack_tuple(
            builder, builder.load(builder.bitcast(frame, layout.as_pointer()), align=1), len(arguments)
        )
        with cgutils.for_range(builder, last, start=first) as loop:
            call([loop.index, *values])
        builder.ret(word(0))
    else:
        builder.ret(call(list(entry.args[: len(arguments)])))

    module, machine = linked(result.library), target.machine()
    module.link_in(llvm.parse_assembly(str(source)))
    module.data_layout = str(machine.target_data)
    for function in module.functions:
        if not function.is_declaration and function.name != "entry":
            function.linkage = llvm.Linkage.internal
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = False  # The vectors are explicit.
    pipeline = llvm.create_pass_builder(machine, options)
    pipeline.getModulePassManager().run(module, pipeline)
    return machine.emit_object(module)
