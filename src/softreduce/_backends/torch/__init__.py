"""The backend for tensors, as `protocol` describes it."""

from torch import broadcast_to, float32, float64, int64, uint64
from torch import is_grad_enabled as records_grad
from torch import promote_types as promote

from .binary import binary_cross_entropy
from .edges import additive_scores, aggregate, dot_scores
from .indices import (
    check,
    checked_counts,
    checked_ids,
    counts_of,
    crowding,
    highest,
    index_of,
    partition,
    partition_of_lines,
    ptr_of_sizes,
    read_count,
    singletons,
    without_empty_groups,
)
from .linear import linear_divergence, linear_loss, linear_loss_with_grad, linear_statistics
from .losses import cross_entropy
from .messages import reduce_messages
from .operations import draw, entropy, extreme, logsumexp, reduce, softmax, softmax_into
from .ordering import arange, rank, stack, take
from .pairs import divergence, weighted_logsumexp
from .reductions import gather
from .routing import is_exported, is_plain, is_traced
from .tensors import (
    as_companion,
    as_data,
    as_float,
    as_ids,
    as_index,
    assign,
    astype,
    check_out,
    copy,
    default_float,
    device,
    dropout,
    filled,
    float_type,
    is_contiguous,
    is_sharded,
    is_traced_size,
    kind,
    moveaxis,
    near_one,
    needs_grad,
    random_seeds,
    strides,
    unbox,
    where,
    widest_float,
)
