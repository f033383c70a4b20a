"""`softmax`, `scatter` and `segment` with the signatures and conventions of `torch_geometric.utils`."""

import torch
from torch import Tensor

from ..torch_scatter._conventions import run, run_named


def softmax(
    src: Tensor, index: Tensor | None = None, ptr: Tensor | None = None, num_nodes: int | None = None, dim: int = 0
) -> Tensor:
    """Returns the softmax within the groups of `ptr` if that is given, and otherwise of `index`."""
    if ptr is not None:
        return run(src, ptr.reshape(-1), dim, None, None, "softmax", "csr")[0]
    if index is None:
        raise ValueError("index and ptr are both None, but softmax needs one of them.")
    return run(src, index, dim, None, num_nodes, "softmax", "scatter")[0]


def scatter(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum") -> Tensor:
    """Reduces by "sum", "add", "mean", "mul", "min", "max", "amin", "amax", or "any", which takes the last row."""
    if index.dim() != 1:
        raise ValueError(f"index has shape {list(index.shape)}, but it must be 1-D, with one entry per row.")
    if reduce == "any":
        rows = torch.arange(1, index.size(0) + 1, device=index.device)
        last = run(rows, index, 0, None, dim_size, "max", "scatter")[0]
        return torch.nn.functional.pad(src, [0, 0] * (src.dim() - 1 - dim % src.dim()) + [1, 0]).index_select(dim, last)
    if reduce == "mean" and not src.is_floating_point():
        src = src / 1
    return run_named(src, index, dim, None, dim_size, _without_alias(reduce), "scatter")


def segment(src: Tensor, ptr: Tensor, reduce: str = "sum") -> Tensor:
    """Reduces the rows `ptr[g]:ptr[g + 1]` by "sum", "mean", "min" or "max". An empty group gives 0."""
    return run_named(src, ptr, ptr.dim() - 1, None, None, _without_alias(reduce), "csr")


def _without_alias(reduce: str) -> str:
    return reduce[1:] if reduce in ["amin", "amax"] else reduce
