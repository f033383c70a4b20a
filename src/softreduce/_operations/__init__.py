"""The operations that backends call. Each takes an engine first, and has it run one or two programs of `_math`."""

from .edges import additive_backward, additive_scores, aggregate, aggregate_backward, dot_scores
from .losses import cross_entropy, cross_entropy_backward, loss_from_summaries, loss_summary
from .reductions import extreme, extreme_backward, gather, mean_backward, reduce, reduce_backward
from .softmax import entropy, entropy_backward, logsumexp, logsumexp_backward, softmax, softmax_backward
