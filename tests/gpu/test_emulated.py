"""Runs the checks of `emulated.py`, each in a process of its own, since the emulator replaces Triton's driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = os.environ.get("SOFTREDUCE_EMULATED_GPU")


@pytest.mark.skipif(not FOLDER, reason="SOFTREDUCE_EMULATED_GPU must name the folder that holds `emulated_gpu`")
@pytest.mark.parametrize("check", ["results", "compilations", "spills", "vector_loads"])
def test_on_an_emulated_gpu(check):
    path = os.pathsep.join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "tests.gpu.emulated", check]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONPATH": path}, check=True)
