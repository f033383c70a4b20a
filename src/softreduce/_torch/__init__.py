"""The backend for tensors: the same names as `_numpy`."""

from torch import broadcast_to, float32, float64, int64

from .indices import check, counts_of, index_of, partition, ptr_of_sizes
from .primitives import cross_entropy_loss as cross_entropy
from .primitives import cross_entropy_with_grad, extreme, gather, logsumexp, reduce, softmax, softmax_into
from .routing import is_plain, is_traced
from .tensors import (
    as_companion,
    as_data,
    as_float,
    as_ids,
    assign,
    astype,
    check_out,
    copy,
    default_float,
    device,
    is_contiguous,
    kind,
    moveaxis,
    needs_grad,
    read_only,
    strides,
    unbox,
    widest_float,
)
