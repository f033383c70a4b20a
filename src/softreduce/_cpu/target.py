"""The CPU that kernels are compiled for. Numba's `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` choose another."""

import llvmlite.binding as llvm
from numba.core import codegen, config

NAME: str = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = config.CPU_FEATURES
if FEATURES is None:
    FEATURES = codegen.get_host_cpu_features()
IDENTITY = (llvm.get_process_triple(), NAME, FEATURES)

_IS_X86 = llvm.get_process_triple().startswith("x86")
VECTOR_BYTES = 64 if "+avx512bw" in FEATURES else 32
CONVERTS_HALVES = not _IS_X86 or "+f16c" in FEATURES


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if _IS_X86 else "default"
    return target.create_target_machine(NAME, FEATURES, opt=2, reloc=relocation, codemodel="jitdefault", jit=True)
