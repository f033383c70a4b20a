"""Runs the Triton engine: on the GPU if there is one, and otherwise on CPU tensors in Triton's interpreter."""

import importlib
import importlib.metadata
import re

import pytest
import torch
from packaging.version import Version

from softreduce._backends.torch import routing

from ..kinds import Kind

collect_ignore = ["emulated.py"]  # Importing it replaces Triton's driver.


def pytest_runtest_setup(item):
    if Version(importlib.metadata.version("triton")) < Version("3.6"):
        pytest.skip("the kernels need Triton 3.6, and this PyTorch brings an older one")


@pytest.fixture
def set_tiles(monkeypatch):
    """Changes constants of `_gpu.tiles` for one test."""
    tiles, calls = (importlib.import_module(f"softreduce._gpu.{name}") for name in ("tiles", "calls"))

    def change(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(tiles, name, value)
        tiles.tiling_of.cache_clear()
        calls.call_of.cache_clear()

    yield change
    change()


@pytest.fixture
def kind(request, monkeypatch, set_tiles):
    if torch.cuda.is_available():
        assert "cuda" in routing.ENGINES, "Triton is missing"
        return Kind("cuda")
    if re.search(r"\b(90000|300007)\b", request.node.name):
        pytest.skip("too long for the interpreter, where test_stages.py takes the same paths")
    monkeypatch.setitem(routing.ENGINES, "cpu", "softreduce._gpu")
    set_tiles(TILE=2**14, LOOPED_TILE=2**16)  # The interpreter pays for each program.
    return Kind("cpu", is_slow=True)
