"""The CPU engine: the primitives as Numba kernels, on arrays and tensors alike. It never imports PyTorch.

Inputs may have any strides. Results are contiguous, and of the first argument's kind.
"""

from .edges import additive_backward, additive_scores, aggregate, aggregate_backward, dot_scores
from .loss import cross_entropy, cross_entropy_backward, cross_entropy_with_grad, loss_from_summaries, loss_summary
from .partitions import partition, plan_of
from .reductions import extreme, extreme_backward, gather, mean_backward, reduce, reduce_backward
from .softmax import logsumexp, logsumexp_backward, softmax, softmax_into
from .softmax_gradient import softmax_backward
