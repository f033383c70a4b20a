"""The CUDA engine: the primitives of `_cpu` as Triton kernels, with no atomics and no wait for the device."""

from .edges import additive_backward, additive_scores, aggregate, aggregate_backward, dot_scores
from .loss import cross_entropy, cross_entropy_backward, loss_from_summaries, loss_summary
from .reductions import extreme, extreme_backward, gather, mean_backward, reduce, reduce_backward
from .softmax import logsumexp, logsumexp_backward, softmax, softmax_backward
from .trial import launch_nothing
