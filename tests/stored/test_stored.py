"""What users stored with an earlier release loads, and gives the results that it gave then."""

import pickle
from pathlib import Path

import pytest
import torch

import softreduce.compat.torch_scatter  # noqa: F401  (Defines the operators.)

from .usage import results_of

FILES = sorted(file for file in Path(__file__).parent.glob("v*/*") if file.name != "results.pt")
NEED_NEWER_TORCH = ("exported.pt2", "language_model.pickle")
LOADERS = {".pickle": lambda file: pickle.loads(file.read_bytes()), ".pt": torch.jit.load, ".pt2": torch.export.load}


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.name}")
def test_loads_with_its_results(file):
    if file.name in NEED_NEWER_TORCH and torch.__version__ < "2.6":
        pytest.skip("This PyTorch cannot read the file, or transformers does not support it.")
    record = torch.load(file.with_name("results.pt"))[file.name]
    thing = LOADERS[file.suffix](file)
    if record["state_dict"] is not None:
        torch.testing.assert_close(thing.state_dict(), record["state_dict"], rtol=0, atol=0, check_dtype=False)
        thing.load_state_dict(record["state_dict"])
    found, expected = results_of(thing, record["inputs"]), record["results"]
    assert found.pop("facts") == expected.pop("facts")
    torch.testing.assert_close(found, expected, rtol=2e-5, atol=2e-6)
