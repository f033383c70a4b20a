import os

import numpy as np
import pytest
import torch
from hypothesis import settings

from softreduce._backends.torch import routing

from .kinds import Kind

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked as slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow; pass --slow")


@pytest.fixture(params=["array", "tensor", "formula"])
def kind(request, monkeypatch):
    """Arrays, tensors, and tensors as a device with no kernels would run them."""
    if request.param == "formula":
        monkeypatch.delitem(routing.ENGINES, "cpu")
    return Kind(None if request.param == "array" else "cpu")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
