"""Stand-ins for PyTorch Geometric's utilities."""

from .utils import scatter, segment, softmax
