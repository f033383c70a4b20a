"""Runs the Triton engine: on the GPU if there is one, and otherwise on CPU tensors in Triton's interpreter."""

import importlib

import pytest
import torch

from softreduce._torch import routing

from ..kinds import Kind


@pytest.fixture
def kind(monkeypatch):
    if torch.cuda.is_available():
        assert "cuda" in routing.ENGINES, "Triton is missing"
        return Kind("cuda")
    monkeypatch.setitem(routing.ENGINES, "cpu", "softreduce._gpu")
    # Small limits bring out every stage on inputs that the interpreter can manage.
    sweep = importlib.import_module("softreduce._gpu.sweep")
    monkeypatch.setattr(sweep, "REGISTER_BYTES", 2**14)
    monkeypatch.setattr(sweep, "ENOUGH_PROGRAMS", 2)
    monkeypatch.setattr(sweep, "GROUPED_TILE", 2**14)
    return Kind("cpu", is_slow=True)
