from torch import Tensor

from .._conventions import run


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Returns each group's standard deviation. `out` adds to its sum of squared deviations."""
    return run(src, index, dim, out, dim_size, "unbiased std" if unbiased else "std", "scatter")[0]
