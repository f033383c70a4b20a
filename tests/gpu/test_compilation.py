"""Every kernel compiles ahead of time. The interpreter is chosen on import, so this takes new processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

DTYPES = ("float16", "bfloat16", "float32", "float64")


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [*[f"{sm} {dtype}" for sm in (80, 90) for dtype in DTYPES], "90 float32 long"])
def test_compiles(arguments):
    command = [sys.executable, "-m", "tests.gpu.compile_kernels", *arguments.split()]
    settings = {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "1"}
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | settings, check=True)
