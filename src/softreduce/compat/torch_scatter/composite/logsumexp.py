from torch import Tensor

from .._conventions import run


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Returns each group's logsumexp, and 0 for an empty group. `out` is one more member of each group."""
    return run(src, index, dim, out, dim_size, "logsumexp", "scatter")[0]
