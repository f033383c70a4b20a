"""Reductions by a sorted index, along the index's last axis. The values in `out` take part."""

from torch import Tensor

from ._conventions import run, run_named


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each group by "sum", "add", "mul", "mean", "min" or "max"."""
    return run_named(src, index, index.dim() - 1, out, dim_size, reduce, "coo")


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Returns each group's sum."""
    return run(src, index, index.dim() - 1, out, dim_size, "sum", "coo")[0]


segment_add_coo = segment_sum_coo


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Returns each group's mean; for integers, rounded towards 0."""
    return run(src, index, index.dim() - 1, out, dim_size, "mean", "coo")[0]


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's first minimum and its position: 0 and the axis length for an empty group."""
    results = run(src, index, index.dim() - 1, out, dim_size, "argmin", "coo")
    return results[0], results[1]


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's first maximum and its position: 0 and the axis length for an empty group."""
    results = run(src, index, index.dim() - 1, out, dim_size, "argmax", "coo")
    return results[0], results[1]


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Gives each row its group's value."""
    return run(src, index, index.dim() - 1, out, None, "gather", "coo")[0]
