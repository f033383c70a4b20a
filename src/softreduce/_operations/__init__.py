"""The operations that backends call. Each takes an engine first, and has it run one or two programs of `_math`."""

from .binary import binary_cross_entropy, binary_cross_entropy_backward
from .divergences import divergence, divergence_backward
from .edges import (
    activation_dots,
    activation_sums,
    additive_backward,
    additive_scores,
    aggregate,
    aggregate_backward,
    dot_scores,
)
from .losses import (
    cross_entropy,
    cross_entropy_backward,
    cross_entropy_derivative,
    loss_of_chunk,
    loss_of_shards,
    precise_format,
)
from .messages import Form, Wanted, message_gradients, reduce_messages, reduce_neighbours
from .reductions import extreme, extreme_backward, gather, mean_backward, reduce, reduce_backward, reduce_gradients
from .softmax import (
    draw,
    entropy,
    entropy_backward,
    log_softmax_tangent,
    logsumexp,
    logsumexp_and_state,
    logsumexp_backward,
    logsumexp_backward_from_state,
    logsumexp_curvature,
    logsumexp_tangent,
    softmax,
    softmax_backward,
    softmax_curvature,
    weighted_logsumexp,
    weighted_logsumexp_backward,
)
from .tokens import replace_by_token_gradient, token_statistics
