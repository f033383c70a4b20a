"""The torch_scatter shim beside the real torch_scatter, which `pip install --no-build-isolation torch_scatter` builds.

Data is float32. "backward" is the forward and backward pass. Groups have ten rows on average.
"""

import functools
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .grouped import draw_index
from .harness import Case, Contest
from .peers import installed

FUNCTIONS = (
    *[f"scatter_{how}" for how in ("sum", "mul", "mean", "min", "max", "std", "logsumexp", "softmax", "log_softmax")],
    *[f"segment_{how}_{form}" for form in ("coo", "csr") for how in ("sum", "mean", "min", "max")],
    *("gather_coo", "gather_csr"),
)
_SHAPES = [(500_000, 1), (15_000, 8), (50_000, 64)]


@functools.cache
def _shim() -> Any:
    """Loads the shim under another name, so that the real package can be imported too."""
    path = Path(__file__).parent.parent / "shims" / "torch-scatter" / "torch_scatter" / "__init__.py"
    spec = importlib.util.spec_from_file_location("shim", path)
    sys.modules["shim"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    rows = [(name, *shape, False) for name in FUNCTIONS for shape in _SHAPES]
    rows += [(name, 20_000, 16, True) for name in ("scatter_sum", "scatter_max", "scatter_softmax")]
    for name, length, features, per_element in rows:
        for backward in (False, True):
            section = "An index for each element" if per_element else "An index for each row"
            label = f"{name}, {length} x {features}" + ", backward" * backward
            yield Case(section, label, functools.partial(_build, name, length, features, per_element, backward))


def _build(name: str, length: int, features: int, per_element: bool, backward: bool) -> Contest:
    size, gathers = length // 10, name.startswith("gather")
    x = (1 + torch.randn(size if gathers else length, features) / 8).squeeze(1).requires_grad_(backward)
    index = draw_index(length, size, "unsorted" if name.startswith("scatter") else "sorted")
    if per_element:
        index = torch.randint(size, x.shape)
    options = {"dim": 0, "dim_size": size} if name.startswith("scatter") else {}
    if name.endswith("csr"):
        index = torch.searchsorted(index, torch.arange(size + 1))
    elif name.startswith("segment"):
        options = {"dim_size": size}
    upstream = torch.randn(length if gathers or "softmax" in name else size, features).squeeze(1)

    def run(library: Any) -> Any:
        result = getattr(library, name)(x, index, **options)
        result = result[0] if isinstance(result, tuple) else result
        if backward:  # Timed but not compared, since the real std's gradient is NaN for a lone row.
            torch.autograd.grad(result, x, upstream)
        return result

    real = installed("torch_scatter")
    return Contest(functools.partial(run, _shim()), {"torch_scatter": functools.partial(run, real)} if real else {})
