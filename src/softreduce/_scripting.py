"""The operators through which TorchScript reaches the functions behind the `nn` modules."""

from typing import Any

import torch
from torch import Tensor

from ._backends.loading import load_tensor_backend
from ._binary import binary_cross_entropy
from ._linear import linear_cross_entropy
from ._losses import cross_entropy
from ._softmax import log_softmax, softmax

load_tensor_backend()

from ._backends.torch.library import define_for_scripts  # noqa: E402  (Only now can no interrupt leave it half loaded.)


def _softmax(x: Tensor, axes: list[int] | None, temperature: float, where: Tensor | None, log: bool) -> Tensor:
    axis = None if axes is None else axes[0] if len(axes) == 1 else tuple(axes)
    return (log_softmax if log else softmax)(x, axis, temperature=temperature, where=where)


def _loss(
    x: Tensor,
    target: Tensor,
    *,
    linear_weight: Tensor | None,
    linear_bias: Tensor | None,
    axis: int | None,
    **options: Any,
) -> Tensor:
    if linear_weight is None:
        return cross_entropy(x, target, axis=axis, **options)
    return linear_cross_entropy(x, linear_weight, target, linear_bias=linear_bias, **options)


define_for_scripts(
    "module_softmax(Tensor x, int[]? axes, float temperature, Tensor? where, bool log) -> Tensor", _softmax
)
define_for_scripts(
    "module_loss(Tensor x, Tensor target, *, Tensor? linear_weight, Tensor? linear_bias, int? axis, Tensor? weight, "
    "Tensor? sample_weight, int ignore_index, str reduction, float label_smoothing, float temperature, "
    "float? softcap, float z_loss, float focal_gamma=0.0) -> Tensor",
    _loss,
)
define_for_scripts(
    "module_binary_loss(Tensor logits, Tensor target, *, Tensor? pos_weight, Tensor? weight, Tensor? sample_weight, "
    "float focal_gamma, float label_smoothing, int ignore_index, str reduction) -> Tensor",
    binary_cross_entropy,
)
scripted_binary_loss = torch.ops.softreduce.module_binary_loss
scripted_softmax, scripted_loss = torch.ops.softreduce.module_softmax, torch.ops.softreduce.module_loss
