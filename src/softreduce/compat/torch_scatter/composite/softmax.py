from torch import Tensor

from .._conventions import run


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """Returns the softmax within each group."""
    return run(src, index, dim, None, dim_size, "softmax", "scatter")[0]


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Returns the log-softmax within each group."""
    return run(src, index, dim, None, dim_size, "log_softmax", "scatter")[0]
