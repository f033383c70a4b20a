"""The CPU that kernels are compiled for. `SOFTREDUCE_CPU_NAME` and `SOFTREDUCE_CPU_FEATURES` choose another."""

import os

import llvmlite.binding as llvm


def _host_features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system. The CPU's name then implies them.
        return ""


TRIPLE: str = llvm.get_process_triple()
NAME: str = os.environ.get("SOFTREDUCE_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = os.environ["SOFTREDUCE_CPU_FEATURES"] if "SOFTREDUCE_CPU_FEATURES" in os.environ else _host_features()

_IS_X86 = TRIPLE.startswith("x86")
HAS_MASK_REGISTERS = "+avx512bw" in FEATURES
# Without these instructions, as on NEON, LLVM gives a masked load or store a branch for each lane.
HAS_MASKED_MOVES = "+avx" in FEATURES.split(",")
IS_AMD_WITH_AVX512 = HAS_MASK_REGISTERS and "+sse4a" in FEATURES  # Only AMD has the latter.
VECTOR_BYTES = 64 if HAS_MASK_REGISTERS else 32
CONVERTS_HALVES = not _IS_X86 or "+f16c" in FEATURES


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    relocation = "static" if _IS_X86 else "default"
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine(NAME, FEATURES, opt=2, reloc=relocation, codemodel="jitdefault", jit=True)
