"""Softmax, grouped softmax, scatter reductions and cross-entropy for NumPy and PyTorch."""

import importlib
from types import ModuleType

from ._attention import dot_product_scores, gatv2_scores, graph_attention
from ._binary import binary_cross_entropy
from ._cpu.runtime.threads import get_num_threads, set_num_threads
from ._divergences import js_divergence, kl_divergence
from ._edges import edge_aggregate
from ._entropy import entropy, group_entropy
from ._grouped import group_gather, group_log_softmax, group_reduce, group_softmax
from ._groups import Groups
from ._linear import linear_cross_entropy, linear_kl_divergence, linear_log_probs
from ._losses import balanced_weights, cross_entropy, group_cross_entropy
from ._ordering import group_argsort, group_quantile, group_topk
from ._sampling import group_sample
from ._settings import set_gpu_kernels
from ._softmax import log_softmax, logsumexp, softmax

__version__ = "0.2.0"

__all__ = [
    "Groups",
    "balanced_weights",
    "binary_cross_entropy",
    "cross_entropy",
    "dot_product_scores",
    "edge_aggregate",
    "entropy",
    "gatv2_scores",
    "get_num_threads",
    "graph_attention",
    "group_argsort",
    "group_cross_entropy",
    "group_entropy",
    "group_gather",
    "group_log_softmax",
    "group_quantile",
    "group_reduce",
    "group_sample",
    "group_softmax",
    "group_topk",
    "js_divergence",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_kl_divergence",
    "linear_log_probs",
    "log_softmax",
    "logsumexp",
    "set_gpu_kernels",
    "set_num_threads",
    "softmax",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `nn` and `compat` when they are first named, since they import PyTorch."""
    if name not in ("nn", "compat"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
