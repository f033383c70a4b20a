"""Runs the Triton engine: on the GPU if there is one, and otherwise on CPU tensors in Triton's interpreter."""

import importlib
import re

import pytest
import torch

from softreduce._backends.torch import routing

from ..kinds import Kind


def pytest_collection_modifyitems(items):
    """Leaves the longest lines to a real device. In the interpreter, `test_stages.py` takes the same paths."""
    if not torch.cuda.is_available():
        items[:] = [item for item in items if not re.search(r"gpu/.*\b(90000|300007)\b", item.nodeid)]


@pytest.fixture
def kind(monkeypatch):
    if torch.cuda.is_available():
        assert "cuda" in routing.ENGINES, "Triton is missing"
        return Kind("cuda")
    monkeypatch.setitem(routing.ENGINES, "cpu", "softreduce._gpu")
    # The interpreter pays for each program, so it gets large tiles; and few programs count as enough.
    sweep = importlib.import_module("softreduce._gpu.sweep")
    for name, value in {"TILE": 2**14, "GROUPED_TILE": 2**14, "ENOUGH_PROGRAMS": 2}.items():
        monkeypatch.setattr(sweep, name, value)
    return Kind("cpu", is_slow=True)
