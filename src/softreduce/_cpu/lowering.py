"""Numba's front end alone: from a function to unoptimised LLVM IR.

Numba would optimise and load every small helper by itself, which takes as long as all the rest of a compilation.
"""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import CPUDispatcher

_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_PASSES = (
    *(untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing),
    *(untyped_passes.DeadBranchPrune, untyped_passes.GenericRewrites, untyped_passes.ReconstructSSA),
    *(typed_passes.NopythonTypeInference, typed_passes.PreLowerStripPhis, typed_passes.IRLegalization),
    *(typed_passes.AnnotateTypes, typed_passes.NativeLowering, typed_passes.NoPythonBackend),
)


class _Library(codegen.CPUCodeLibrary):
    """Only remembers its code, and the libraries that it calls."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.text = ""
        self.callees: list[Any] = []

    def add_ir_module(self, ir_module: ir.Module) -> None:
        self.text = cgutils.normalize_ir_text(str(ir_module))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def get_llvm_str(self) -> str:
        return self.text


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        self.state.flags.no_compile = True
        self.state.library = _Library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        passes = PassManager("softreduce")
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


class Lowered(CPUDispatcher):
    """A function that other such functions can call, but Python cannot. `NUMBA_DISABLE_JIT` does not reach it."""

    def __init__(self, function: Any) -> None:
        super().__init__(function, targetoptions=dict(_OPTIONS), pipeline_class=_Pipeline)

    def add_overload(self, result: Any) -> None:
        # Callers look a function up by its entry point, and there is none.
        result.target_context.insert_user_function(result.fndesc, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=result.fndesc)


def linked(library: Any) -> llvm.ModuleRef:
    """Returns the code of a library and of all that it calls."""
    libraries = [library]
    for each in libraries:
        libraries += [callee for callee in dict.fromkeys(getattr(each, "callees", ())) if callee not in libraries]
    module = llvm.parse_assembly(library.get_llvm_str())
    for each in libraries[1:]:
        module.link_in(llvm.parse_assembly(each.get_llvm_str()))
    return module
