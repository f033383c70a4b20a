"""How an index lines up with the data."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expands `src` to the shape of `other`. A 1-D `src` lies along `dim`, and any other along the leading axes."""
    leading = dim % other.dim() if src.dim() == 1 else 0
    return src.reshape([1] * leading + list(src.shape) + [1] * (other.dim() - src.dim() - leading)).expand(other.shape)
