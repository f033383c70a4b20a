# What type checkers see of the public functions. A result is a tensor if the first argument is, and otherwise an array.
# The overloads stand here to keep them out of the way of the definitions; a test holds the two to the same parameters.
# mypy: disable-error-code="overload-overlap"

from typing import Any, Literal, Protocol, TypeAlias, TypedDict, overload

import numpy.typing as npt
import torch
from torch import Tensor
from typing_extensions import Unpack

from . import compat as compat
from . import nn as nn
from ._arguments.axes import Axes
from ._cpu.runtime.threads import get_num_threads as get_num_threads
from ._cpu.runtime.threads import set_num_threads as set_num_threads
from ._groups import Groups as Groups
from ._linear import LinearGradients, TokenStatistics
from ._settings import set_gpu_kernels as set_gpu_kernels
from ._types import Activation, EdgeReduction, LossReduction, Reduction

__version__: str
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

class _AnyTensor(Protocol):
    # Without PyTorch, `Tensor` is unknown and would match arrays too. `size` rules out pandas, where any name exists.
    requires_grad: bool
    def size(self, dim: int) -> int: ...

_Array: TypeAlias = npt.NDArray[Any]
_Data: TypeAlias = npt.ArrayLike | _AnyTensor
_Groups: TypeAlias = Groups | _Data

class _LossOptions(TypedDict, total=False):
    ignore_index: int
    reduction: LossReduction
    label_smoothing: float
    sample_weight: _Data | None
    temperature: float
    softcap: float | None
    z_loss: float
    focal_gamma: float

class _BinaryOptions(TypedDict, total=False):
    pos_weight: _Data | None
    weight: _Data | None
    sample_weight: _Data | None
    focal_gamma: float
    label_smoothing: float
    ignore_index: int
    reduction: LossReduction

class _LogSumExpOptions(TypedDict, total=False):
    keepdims: bool
    keepdim: bool
    where: _Data | None
    weight: _Data | None
    dim: Axes

class _LineOptions(TypedDict, total=False):
    temperature: float
    where: _Data | None
    dim: Axes

class _GroupOptions(TypedDict, total=False):
    size: int | None
    temperature: float
    where: _Data | None
    dim: int

class _ReductionOptions(TypedDict, total=False):
    size: int | None
    fill: float
    where: _Data | None
    skipna: bool
    dim: int

class _TokenOptions(TypedDict, total=False):
    linear_bias: _Data | None
    ignore_index: int
    temperature: float
    softcap: float | None

class _DistillationOptions(TypedDict, total=False):
    linear_bias: _Data | None
    other_bias: _Data | None
    temperature: float
    sample_weight: _Data | None
    reduction: LossReduction

class _MessageOptions(TypedDict, total=False):
    size: int | None
    reduce: EdgeReduction
    edge: _Data | None
    edge_projection: _Data | None
    activation: Activation | None
    scale: _Data

@overload
def softmax(
    x: _AnyTensor,
    axis: Axes = -1,
    *,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    **options: Unpack[_LineOptions],
) -> Tensor: ...
@overload
def softmax(
    x: npt.ArrayLike,
    axis: Axes = -1,
    *,
    out: _Array | None = None,
    dtype: npt.DTypeLike | None = None,
    **options: Unpack[_LineOptions],
) -> _Array: ...
@overload
def log_softmax(
    x: _AnyTensor,
    axis: Axes = -1,
    *,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    **options: Unpack[_LineOptions],
) -> Tensor: ...
@overload
def log_softmax(
    x: npt.ArrayLike,
    axis: Axes = -1,
    *,
    out: _Array | None = None,
    dtype: npt.DTypeLike | None = None,
    **options: Unpack[_LineOptions],
) -> _Array: ...
@overload
def logsumexp(
    x: _AnyTensor, axis: Axes = -1, *, return_sign: Literal[False] = False, **options: Unpack[_LogSumExpOptions]
) -> Tensor: ...
@overload
def logsumexp(
    x: _AnyTensor, axis: Axes = -1, *, return_sign: Literal[True], **options: Unpack[_LogSumExpOptions]
) -> tuple[Tensor, Tensor]: ...
@overload
def logsumexp(
    x: npt.ArrayLike, axis: Axes = -1, *, return_sign: Literal[False] = False, **options: Unpack[_LogSumExpOptions]
) -> _Array: ...
@overload
def logsumexp(
    x: npt.ArrayLike, axis: Axes = -1, *, return_sign: Literal[True], **options: Unpack[_LogSumExpOptions]
) -> tuple[_Array, _Array]: ...
@overload
def logsumexp(x: _Data, axis: Axes = -1, *, return_sign: bool, **options: Unpack[_LogSumExpOptions]) -> Any: ...
@overload
def entropy(logits: _AnyTensor, axis: Axes = -1, **options: Unpack[_LineOptions]) -> Tensor: ...
@overload
def entropy(logits: npt.ArrayLike, axis: Axes = -1, **options: Unpack[_LineOptions]) -> _Array: ...
@overload
def kl_divergence(logits: _AnyTensor, other: _Data, axis: Axes = -1, **options: Unpack[_LineOptions]) -> Tensor: ...
@overload
def kl_divergence(logits: npt.ArrayLike, other: _Data, axis: Axes = -1, **options: Unpack[_LineOptions]) -> _Array: ...
@overload
def js_divergence(
    logits: _AnyTensor, other: _Data, axis: Axes = -1, *, beta: float = 0.5, **options: Unpack[_LineOptions]
) -> Tensor: ...
@overload
def js_divergence(
    logits: npt.ArrayLike, other: _Data, axis: Axes = -1, *, beta: float = 0.5, **options: Unpack[_LineOptions]
) -> _Array: ...
@overload
def group_softmax(x: _AnyTensor, groups: _Groups, axis: int = 0, **options: Unpack[_GroupOptions]) -> Tensor: ...
@overload
def group_softmax(x: npt.ArrayLike, groups: _Groups, axis: int = 0, **options: Unpack[_GroupOptions]) -> _Array: ...
@overload
def group_log_softmax(x: _AnyTensor, groups: _Groups, axis: int = 0, **options: Unpack[_GroupOptions]) -> Tensor: ...
@overload
def group_log_softmax(x: npt.ArrayLike, groups: _Groups, axis: int = 0, **options: Unpack[_GroupOptions]) -> _Array: ...
@overload
def group_entropy(logits: _AnyTensor, groups: _Groups, axis: int = 0, **options: Unpack[_GroupOptions]) -> Tensor: ...
@overload
def group_entropy(
    logits: npt.ArrayLike, groups: _Groups, axis: int = 0, **options: Unpack[_GroupOptions]
) -> _Array: ...
@overload
def group_sample(
    logits: _AnyTensor, groups: _Groups, axis: int = 0, *, generator: object = None, **options: Unpack[_GroupOptions]
) -> Tensor: ...
@overload
def group_sample(
    logits: npt.ArrayLike, groups: _Groups, axis: int = 0, *, generator: object = None, **options: Unpack[_GroupOptions]
) -> _Array: ...
@overload
def group_reduce(
    x: _AnyTensor,
    groups: _Groups,
    reduce: Reduction = "sum",
    axis: int = 0,
    *,
    ddof: float = 0,
    weight: _Data | None = None,
    **options: Unpack[_ReductionOptions],
) -> Tensor: ...
@overload
def group_reduce(
    x: npt.ArrayLike,
    groups: _Groups,
    reduce: Reduction = "sum",
    axis: int = 0,
    *,
    ddof: float = 0,
    weight: _Data | None = None,
    **options: Unpack[_ReductionOptions],
) -> _Array: ...
@overload
def group_quantile(
    x: _AnyTensor, groups: _Groups, q: _Data, axis: int = 0, **options: Unpack[_ReductionOptions]
) -> Tensor: ...
@overload
def group_quantile(
    x: npt.ArrayLike, groups: _Groups, q: _Data, axis: int = 0, **options: Unpack[_ReductionOptions]
) -> _Array: ...
@overload
def group_argsort(
    x: _AnyTensor, groups: _Groups, axis: int = 0, *, descending: bool = False, dim: int = ...
) -> Tensor: ...
@overload
def group_argsort(
    x: npt.ArrayLike, groups: _Groups, axis: int = 0, *, descending: bool = False, dim: int = ...
) -> _Array: ...
@overload
def group_topk(
    x: _AnyTensor,
    groups: _Groups,
    k: int,
    axis: int = 0,
    *,
    size: int | None = None,
    largest: bool = True,
    fill: float = 0,
    dim: int = ...,
) -> tuple[Tensor, Tensor]: ...
@overload
def group_topk(
    x: npt.ArrayLike,
    groups: _Groups,
    k: int,
    axis: int = 0,
    *,
    size: int | None = None,
    largest: bool = True,
    fill: float = 0,
    dim: int = ...,
) -> tuple[_Array, _Array]: ...
@overload
def group_gather(values: _AnyTensor, groups: _Groups, axis: int = 0, *, dim: int = ...) -> Tensor: ...
@overload
def group_gather(values: npt.ArrayLike, groups: _Groups, axis: int = 0, *, dim: int = ...) -> _Array: ...
@overload
def cross_entropy(
    logits: _AnyTensor,
    target: _Data,
    weight: _Data | None = None,
    *,
    axis: int | None = None,
    return_grad: Literal[False] = False,
    dim: int | None = ...,
    **options: Unpack[_LossOptions],
) -> Tensor: ...
@overload
def cross_entropy(
    logits: _AnyTensor,
    target: _Data,
    weight: _Data | None = None,
    *,
    axis: int | None = None,
    return_grad: Literal[True],
    dim: int | None = ...,
    **options: Unpack[_LossOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def cross_entropy(
    logits: npt.ArrayLike,
    target: _Data,
    weight: _Data | None = None,
    *,
    axis: int | None = None,
    return_grad: Literal[False] = False,
    dim: int | None = ...,
    **options: Unpack[_LossOptions],
) -> _Array: ...
@overload
def cross_entropy(
    logits: npt.ArrayLike,
    target: _Data,
    weight: _Data | None = None,
    *,
    axis: int | None = None,
    return_grad: Literal[True],
    dim: int | None = ...,
    **options: Unpack[_LossOptions],
) -> tuple[_Array, _Array]: ...
@overload
def cross_entropy(
    logits: _Data,
    target: _Data,
    weight: _Data | None = None,
    *,
    axis: int | None = None,
    return_grad: bool,
    dim: int | None = ...,
    **options: Unpack[_LossOptions],
) -> Any: ...
@overload
def linear_cross_entropy(
    hidden: _AnyTensor,
    linear_weight: _Data,
    target: _Data,
    *,
    linear_bias: _Data | None = None,
    weight: _Data | None = None,
    return_grad: Literal[False] = False,
    **options: Unpack[_LossOptions],
) -> Tensor: ...
@overload
def linear_cross_entropy(
    hidden: _AnyTensor,
    linear_weight: _Data,
    target: _Data,
    *,
    linear_bias: _Data | None = None,
    weight: _Data | None = None,
    return_grad: Literal[True],
    **options: Unpack[_LossOptions],
) -> tuple[Tensor, LinearGradients[Tensor]]: ...
@overload
def linear_cross_entropy(
    hidden: npt.ArrayLike,
    linear_weight: _Data,
    target: _Data,
    *,
    linear_bias: _Data | None = None,
    weight: _Data | None = None,
    return_grad: Literal[False] = False,
    **options: Unpack[_LossOptions],
) -> _Array: ...
@overload
def linear_cross_entropy(
    hidden: npt.ArrayLike,
    linear_weight: _Data,
    target: _Data,
    *,
    linear_bias: _Data | None = None,
    weight: _Data | None = None,
    return_grad: Literal[True],
    **options: Unpack[_LossOptions],
) -> tuple[_Array, LinearGradients[_Array]]: ...
@overload
def linear_cross_entropy(
    hidden: _Data,
    linear_weight: _Data,
    target: _Data,
    *,
    linear_bias: _Data | None = None,
    weight: _Data | None = None,
    return_grad: bool,
    **options: Unpack[_LossOptions],
) -> Any: ...
@overload
def group_cross_entropy(
    scores: _AnyTensor,
    target: _Data,
    groups: _Groups,
    *,
    size: int | None = None,
    where: _Data | None = None,
    sample_weight: _Data | None = None,
    reduction: LossReduction = "mean",
    return_grad: Literal[False] = False,
) -> Tensor: ...
@overload
def group_cross_entropy(
    scores: _AnyTensor,
    target: _Data,
    groups: _Groups,
    *,
    size: int | None = None,
    where: _Data | None = None,
    sample_weight: _Data | None = None,
    reduction: LossReduction = "mean",
    return_grad: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@overload
def group_cross_entropy(
    scores: npt.ArrayLike,
    target: _Data,
    groups: _Groups,
    *,
    size: int | None = None,
    where: _Data | None = None,
    sample_weight: _Data | None = None,
    reduction: LossReduction = "mean",
    return_grad: Literal[False] = False,
) -> _Array: ...
@overload
def group_cross_entropy(
    scores: npt.ArrayLike,
    target: _Data,
    groups: _Groups,
    *,
    size: int | None = None,
    where: _Data | None = None,
    sample_weight: _Data | None = None,
    reduction: LossReduction = "mean",
    return_grad: Literal[True],
) -> tuple[_Array, _Array]: ...
@overload
def group_cross_entropy(
    scores: _Data,
    target: _Data,
    groups: _Groups,
    *,
    size: int | None = None,
    where: _Data | None = None,
    sample_weight: _Data | None = None,
    reduction: LossReduction = "mean",
    return_grad: bool,
) -> Any: ...
@overload
def binary_cross_entropy(
    logits: _AnyTensor, target: _Data, *, return_grad: Literal[False] = False, **options: Unpack[_BinaryOptions]
) -> Tensor: ...
@overload
def binary_cross_entropy(
    logits: _AnyTensor, target: _Data, *, return_grad: Literal[True], **options: Unpack[_BinaryOptions]
) -> tuple[Tensor, Tensor]: ...
@overload
def binary_cross_entropy(
    logits: npt.ArrayLike, target: _Data, *, return_grad: Literal[False] = False, **options: Unpack[_BinaryOptions]
) -> _Array: ...
@overload
def binary_cross_entropy(
    logits: npt.ArrayLike, target: _Data, *, return_grad: Literal[True], **options: Unpack[_BinaryOptions]
) -> tuple[_Array, _Array]: ...
@overload
def binary_cross_entropy(
    logits: _Data, target: _Data, *, return_grad: bool, **options: Unpack[_BinaryOptions]
) -> Any: ...
@overload
def linear_log_probs(
    hidden: _AnyTensor, linear_weight: _Data, target: _Data, **options: Unpack[_TokenOptions]
) -> TokenStatistics[Tensor]: ...
@overload
def linear_log_probs(
    hidden: npt.ArrayLike, linear_weight: _Data, target: _Data, **options: Unpack[_TokenOptions]
) -> TokenStatistics[_Array]: ...
@overload
def linear_kl_divergence(
    hidden: _AnyTensor,
    linear_weight: _Data,
    other_hidden: _Data,
    other_weight: _Data,
    **options: Unpack[_DistillationOptions],
) -> Tensor: ...
@overload
def linear_kl_divergence(
    hidden: npt.ArrayLike,
    linear_weight: _Data,
    other_hidden: _Data,
    other_weight: _Data,
    **options: Unpack[_DistillationOptions],
) -> _Array: ...
@overload
def balanced_weights(
    labels: _AnyTensor, num_classes: int | None = None, *, ignore_index: int = -100, sample_weight: _Data | None = None
) -> Tensor: ...
@overload
def balanced_weights(
    labels: npt.ArrayLike,
    num_classes: int | None = None,
    *,
    ignore_index: int = -100,
    sample_weight: _Data | None = None,
) -> _Array: ...
@overload
def graph_attention(
    scores: _AnyTensor,
    values: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    size: int | None = None,
    dropout: float = 0.0,
    return_weights: Literal[False] = False,
) -> Tensor: ...
@overload
def graph_attention(
    scores: _AnyTensor,
    values: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    size: int | None = None,
    dropout: float = 0.0,
    return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@overload
def graph_attention(
    scores: npt.ArrayLike,
    values: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    size: int | None = None,
    dropout: float = 0.0,
    return_weights: Literal[False] = False,
) -> _Array: ...
@overload
def graph_attention(
    scores: npt.ArrayLike,
    values: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    size: int | None = None,
    dropout: float = 0.0,
    return_weights: Literal[True],
) -> tuple[_Array, _Array]: ...
@overload
def graph_attention(
    scores: _Data,
    values: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    size: int | None = None,
    dropout: float = 0.0,
    return_weights: bool,
) -> Any: ...
@overload
def edge_aggregate(
    weights: _AnyTensor, values: _Data, source: _Groups, groups: _Groups, **options: Unpack[_MessageOptions]
) -> Tensor: ...
@overload
def edge_aggregate(
    weights: None, values: _AnyTensor, source: _Groups, groups: _Groups, **options: Unpack[_MessageOptions]
) -> Tensor: ...
@overload
def edge_aggregate(
    weights: npt.ArrayLike | None, values: _Data, source: _Groups, groups: _Groups, **options: Unpack[_MessageOptions]
) -> _Array: ...
@overload
def dot_product_scores(
    query: _AnyTensor, key: _Data, source: _Groups, groups: _Groups, *, scale: float = 1.0
) -> Tensor: ...
@overload
def dot_product_scores(
    query: npt.ArrayLike, key: _Data, source: _Groups, groups: _Groups, *, scale: float = 1.0
) -> _Array: ...
@overload
def gatv2_scores(
    query: _AnyTensor,
    key: _Data,
    attention: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    negative_slope: float = 0.2,
    edge: _Data | None = None,
) -> Tensor: ...
@overload
def gatv2_scores(
    query: npt.ArrayLike,
    key: _Data,
    attention: _Data,
    source: _Groups,
    groups: _Groups,
    *,
    negative_slope: float = 0.2,
    edge: _Data | None = None,
) -> _Array: ...
