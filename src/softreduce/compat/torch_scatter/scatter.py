"""Reductions by an index in any order, which broadcasts to `src`. The values in `out` take part."""

from torch import Tensor

from ._conventions import run, run_named


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces each group by "sum", "add", "mul", "mean", "min" or "max"."""
    return run_named(src, index, dim, out, dim_size, reduce, "scatter")


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each group's sum."""
    return run(src, index, dim, out, dim_size, "sum", "scatter")[0]


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each group's product."""
    return run(src, index, dim, out, dim_size, "prod", "scatter")[0]


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each group's mean; for integers, rounded down."""
    return run(src, index, dim, out, dim_size, "mean", "scatter")[0]


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's first minimum and its position: 0 and the axis length for an empty group."""
    results = run(src, index, dim, out, dim_size, "argmin", "scatter")
    return results[0], results[1]


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's first maximum and its position: 0 and the axis length for an empty group."""
    results = run(src, index, dim, out, dim_size, "argmax", "scatter")
    return results[0], results[1]
