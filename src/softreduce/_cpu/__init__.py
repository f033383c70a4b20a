"""The CPU engine: compiles any program with LLVM, and runs it on arrays or tensors. It never imports PyTorch."""

from .engine import counts, run
from .jit.target import IS_AMD_WITH_AVX512
from .ordering import rank
from .partitions import crowding, partition, partition_of_lines, plan_of
from .runtime.memory import can_write_into, discard, empty
