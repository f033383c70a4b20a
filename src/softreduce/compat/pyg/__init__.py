"""For PyTorch Geometric: stand-ins for its utilities, and fused message passing."""

from .fusion import Report, fuse, unfuse
from .utils import scatter, segment, softmax

__all__ = ["Report", "fuse", "scatter", "segment", "softmax", "unfuse"]
