"""The CUDA engine: it writes a Triton kernel for any program, with no atomics and no wait for the device."""

from .engine import empty, run
from .kernels import launch_nothing
from .partitions import counts, sort_index
