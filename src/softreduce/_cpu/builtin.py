"""Defines functions and operators for kernels directly in LLVM IR, so that they cost no compilation of their own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature

# The type of a call's result, and `emit(builder, *values)`, which computes it.
Definition: TypeAlias = tuple[Any, Callable[..., Any]]


def builtin(define: Callable[..., Definition]) -> Any:
    """Makes a function for kernels from `define(*argument_types)`. A type passed as an argument arrives as itself."""

    def function(*_: Any) -> None:
        raise TypeError(f"{define.__name__} exists only inside kernels")

    function.__name__, function.__doc__ = define.__name__, define.__doc__
    extend(function, define)
    return function


def extend(function: Any, define: Callable[..., Definition], *accepted: tuple[Any, ...]) -> None:
    """Gives `function` a meaning in kernels, for arguments of the `accepted` classes of types."""

    def resolve(arguments: Sequence[types.Type]) -> Definition:
        return define(*[each.instance_type if isinstance(each, types.TypeRef) else each for each in arguments])

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Sequence[types.Type], _: Any) -> Any:
            matches = (len(each) == len(arguments) and all(map(isinstance, arguments, each)) for each in accepted)
            return signature(resolve(arguments)[0], *arguments) if not accepted or any(matches) else None

    def lower(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[ir.Value]) -> ir.Value:
        builder.context = context
        value = resolve(call.args)[1](builder, *values)
        return context.get_dummy_value() if call.return_type is types.none else value

    infer_global(function, types.Function(Template))
    for classes in accepted or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *classes)(lower)


def function_of(builder: ir.IRBuilder, function: types.Type, *arguments: types.Type) -> Callable[..., ir.Value]:
    """Returns `emit(builder, values)` for a function that was passed as an argument."""
    call = builder.context.typing_context.resolve_function_type(function, arguments, {})
    return builder.context.get_function(function, call)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    declared = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [v.type for v in values]), name)
    return builder.call(declared, values)


def suffix(vector: ir.VectorType) -> str:
    """Returns the part of an LLVM intrinsic's name that selects its version for this type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"
