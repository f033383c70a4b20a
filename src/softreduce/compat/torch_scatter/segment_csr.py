"""Reductions by a pointer, along the pointer's last axis. `out` is overwritten."""

from torch import Tensor

from ._conventions import run, run_named


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduces each group by "sum", "add", "mul", "mean", "min" or "max"."""
    return run_named(src, indptr, indptr.dim() - 1, out, None, reduce, "csr")


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Returns each group's sum."""
    return run(src, indptr, indptr.dim() - 1, out, None, "sum", "csr")[0]


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Returns each group's mean; for integers, rounded towards 0."""
    return run(src, indptr, indptr.dim() - 1, out, None, "mean", "csr")[0]


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Returns each group's first minimum and its position: 0 and the axis length for an empty group."""
    results = run(src, indptr, indptr.dim() - 1, out, None, "argmin", "csr")
    return results[0], results[1]


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Returns each group's first maximum and its position: 0 and the axis length for an empty group."""
    results = run(src, indptr, indptr.dim() - 1, out, None, "argmax", "csr")
    return results[0], results[1]


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Gives each row its group's value. Rows outside the pointer are 0, or stay as they are in `out`."""
    return run(src, indptr, indptr.dim() - 1, out, None, "gather", "csr")[0]
